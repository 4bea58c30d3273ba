"""The machinery that edits share: appending rows, planning merges, protecting text and renumbering."""
