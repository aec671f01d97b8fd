pm1733:
  description: Samsung PM1733, 3.84 TB on PCIe 4; eight make the 30 TB of a DGX.
  sources:
    - hardwareluxx.de, report of its launch
    - "Estimate: power, and the price in 2025"
  capacity: 3.84 TB
  read_bandwidth: 6.4 GB/s
  write_bandwidth: 3.8 GB/s
  drive_writes_per_day: 1
  power: 20 W
  idle_power: 8.5 W
  price: 600

d5-p5336:
  description: Solidigm D5-P5336, 122.88 TB of QLC flash on PCIe 4.
  sources:
    - hwcooling.net, report of its launch
    - "Estimate: power, and the price in 2025"
  capacity: 122.88 TB
  read_bandwidth: 7.4 GB/s
  write_bandwidth: 3.2 GB/s
  drive_writes_per_day: 0.6
  power: 25 W
  idle_power: 5 W
  price: 12400
