"""The manual, and the program that writes its two reference pages."""
