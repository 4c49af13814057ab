"""What the text tasks share."""
