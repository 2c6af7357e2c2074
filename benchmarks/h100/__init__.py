"""What the engine's programs would do on an H100, read from the compiler without one."""
