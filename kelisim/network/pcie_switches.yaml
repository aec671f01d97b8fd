pcie-gen4:
  description: A PCIe 4 switch with x16 ports, above two devices and their NICs as in a DGX A100.
  sources:
    - "Rate: stas00/ml-engineering 744d01e, network chapter"
    - "Latency, efficiency, power and price are estimates for a Broadcom PEX88096."
  bandwidth: 31.5 GB/s
  devices: 2
  power: 36 W
  price: 500
  latency: 105 ns

pcie-gen5:
  description: A PCIe 5 switch with x16 ports, above one device and its NIC.
  sources:
    - "Rate: stas00/ml-engineering 744d01e, network chapter"
    - "Wiring: Azure/azhpc-images 8e9d055f, NDv5 topology"
    - "Latency, efficiency, power and price are estimates for half a Broadcom PEX89144."
  bandwidth: 63 GB/s
  devices: 1
  power: 24 W
  price: 400
  latency: 115 ns
