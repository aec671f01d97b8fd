"""What the user describes: frozen, validated types, their loading and overrides."""
