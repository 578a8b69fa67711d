/* Other threads must not meet a descriptor of ours, so one with a table of its own opens it. */
#pragma once

/* Runs it in such a thread, if one can be made, and waits. `stack_top` is aligned to 16. */
void run_apart(void (*run)(void *context), void *context, void *stack_top);
