"""Importing XXL-JOB's database: read it, plan what each row becomes, then write that."""
