"""Other projects' command lines, translated onto the engine."""
