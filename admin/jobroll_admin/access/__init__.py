"""Who is calling and what they may do, and the audit trail of what they did."""
