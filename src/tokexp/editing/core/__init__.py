"""What edits share: appending rows, planning merges, protecting text, renumbering and reporting."""
