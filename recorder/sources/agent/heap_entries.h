/* Turns the entries of the agents' batches into events of the heap, for the pipeline. */
#pragma once

#include "recorder/sources/agent/letters.h"

bool entries_take(struct letter_reader *reader, struct agent_process *process,
		  const struct agent_letter *batch, struct error *err);

/*
 * The blocks of a process that has ended must not add to those of the next. Perf events tell of
 * that sooner, where there are any and none is lost. These go around the taking of a round's
 * letters.
 */
void entries_find_ended(struct letter_reader *reader);
bool entries_end_processes(struct letter_reader *reader, struct error *err);
