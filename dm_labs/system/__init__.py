"""The console, paths, devices, safe writes and errors."""
