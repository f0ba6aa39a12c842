//! Damaged, unfamiliar, oversized and hostile input, through every command.
