from jobroll_executor.cli import main

main(prog_name="jobroll")
