"""One description for each number format."""
