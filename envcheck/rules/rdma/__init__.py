"""Rules about verbs, network plugins and NCCL's way to the fabric."""
