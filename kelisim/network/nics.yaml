connectx-5:
  description: InfiniBand EDR.
  bandwidth: 100 Gb/s
connectx-6:
  description: InfiniBand HDR.
  bandwidth: 200 Gb/s
connectx-7:
  description: InfiniBand NDR.
  bandwidth: 400 Gb/s
connectx-8:
  description: InfiniBand XDR.
  bandwidth: 800 Gb/s
