"""Lets a worker serve an XXL-JOB admin. That protocol's spellings and quirks stop here."""
