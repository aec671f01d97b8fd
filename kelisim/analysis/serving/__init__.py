"""What a played serving run means: latencies, the use of devices, and its trace."""
