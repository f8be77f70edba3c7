"""One script for each rule that a CPU can show.

`main("slow")` makes the mistake at the line marked `# here`, `main("fixed")` follows the rule's
advice on the same work, and `main("near")` looks like the mistake and is not. Each returns the
figure that the advice should lower: seconds, unless the script names another UNIT.
"""
