"""What the status calls each task check."""

DEGENERATE = "degenerate-text"
REPEATED, LONG = "repeated-prompt", "long-prompts"
SAMPLING, BEAMS = "sampling", "beams"
ALONE, MIXED = "adapters-alone", "adapters-mixed"
ROUGE = "rouge1"
