"""Rules about verbs, network plugins and how NCCL reaches the fabric."""
