"""Many runs, or one part on its own."""
