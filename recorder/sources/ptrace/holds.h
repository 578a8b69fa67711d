/*
 * The stacks that holders had while others waited for them. The end of a wait is seen late, so they
 * are kept by the waiter's tid, and outlast the holder.
 */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/sources/ptrace/outbox.h"

/* For a MESSAGE_HOLDER. */
bool holds_note(struct map *holds, struct pipeline *pipeline, const struct tracer_message *message,
		struct error *err);
/* Lends the cause of a wait its holder's stack, if there is one. */
void holds_complete(const struct map *holds, uint32_t waiter, struct wait_cause *cause);
void holds_forget(struct map *holds, uint32_t waiter);
void holds_clear(struct map *holds);
