# Estimates, from TSMC's advertised steps; real chips gain less. TSMC has no N14, so its 16 nm
# stands in. Density is of logic up to N5 and of a whole chip after it.

n14:
  description: 16, 14 and 12 nm, against which the others are stated.
  sources: ["By definition"]
  density: 1
  sram_density: 1
  power: 1

n10:
  description: 10 nm (an estimate).
  sources:
    - "TSMC's claims for N16 to N10: 2.1 times the density, 0.6 of the power"
    - "Estimate: SRAM shrinks as logic does"
  density: 2.1
  sram_density: 2.1
  power: 0.6

n7:
  description: 7 and 6 nm (an estimate).
  sources:
    - "TSMC's claims for N16 to N7: 3.3 times the density, 0.4 of the power"
    - "Estimate: SRAM shrinks as logic does"
  density: 3.3
  sram_density: 3.3
  power: 0.4

n5:
  description: 5 nm (an estimate).
  sources:
    - "TSMC's claims for N7 to N5: 1.8 times the logic, 1.35 times the SRAM, 0.7 of the power"
  density: 6.0
  sram_density: 4.45
  power: 0.28

4n:
  base: n5
  description: NVIDIA's 4N and 4NP, which count as N5.

n3:
  description: N3E (an estimate).
  sources:
    - "TSMC's claims for N5 to N3E, in AnandTech's table of May 2024: 1.3 times the density,
      0.66 of the power"
    - "Estimate: SRAM does not shrink"
  density: 7.8
  sram_density: 4.45
  power: 0.185

n2:
  description: 2 nm (an estimate).
  sources:
    - "TSMC's claims for N3E to N2, in AnandTech's table of May 2024: 1.15 times the density,
      0.70 to 0.75 of the power"
    - "Estimate: SRAM shrinks as the whole chip does"
  density: 9.0
  sram_density: 5.12
  power: 0.134
