"""XXL-JOB's protocols. Its spellings and quirks stop here."""
