"""SimPy playback of operations on streams and shared links."""
