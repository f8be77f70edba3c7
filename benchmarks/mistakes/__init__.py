"""One script for each rule that one machine can show. Those in ON_A_GPU need one.

`main("slow")` makes the mistake at the line marked `# here`, `main("fixed")` follows the rule's
advice on the same work, and `main("near")` looks like the mistake and is not. Each returns the
figure that the advice should lower: seconds, unless the script names another UNIT.
"""

ON_A_GPU = ["gpu-idle", "gpu-memory", "host-sync", "no-tensor-cores", "unpinned-copies"]
