"""Our own lessons and projects as text, in English and in Chinese."""
