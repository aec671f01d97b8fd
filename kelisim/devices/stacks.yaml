ideal:
  description: No losses. Every efficiency is 1, and every overhead and latency is 0.
  lossless: true
