"""Text for calibration and evaluation. Prepare reads the data sets and draws rows; the stages read only those rows."""
