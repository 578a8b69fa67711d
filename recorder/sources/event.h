/* What is to be recorded: events to sample, by the names that perf gives them, and markers. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "format/mark_memory.h"
#include "probe/request.h"

struct event_kind {
	const char *name, *alias;
	uint32_t type; /* as perf_event_attr has them */
	uint64_t config;
	bool counts_time;
	bool is_kernel_only; /* it never happens in user mode */
};

struct event {
	const struct event_kind *kind;
	char name[48];
	bool no_kernel, no_user;
};

struct events {
	struct event *at;
	size_t len, cap;
	struct mark_rule rules[MARK_MAX_RULES];
	size_t rule_count;
	struct probe_request requests[MARK_MAX_RULES]; /* all that is not sampled */
	size_t request_count;
};

/* Appends those of a list such as "cpu-clock,page-faults:u,shop:order/stack,read=cycles/". */
bool events_parse(struct events *events, const char *list, struct error *err);
/* One marker, probe or tracepoint, with these actions besides its own. */
bool events_add_marker(struct events *events, const char *glob, uint32_t actions,
		       struct error *err);
/* Whether a marker or a probe is to do any of these. */
bool events_have_action(const struct events *events, uint32_t actions);
const char *counter_name(struct mark_counter counter);
/* Walks all that can be sampled; NULL past the last. */
const struct event_kind *event_kind_at(size_t index);
