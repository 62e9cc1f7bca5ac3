"""What all formats of workbooks share: choosing the sheet, merged cells, and what a number cell means."""
