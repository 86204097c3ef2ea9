"""Matrix products: weight formats, their layout in memory, and inner loops in LLVM IR for this CPU's registers."""
