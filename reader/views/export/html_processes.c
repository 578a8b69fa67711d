#include "reader/views/export/html_processes.h"

#include "reader/profile/processes.h"
#include "reader/trace/runs.h"

#define MOST_WAITS 2000
#define LABEL_WIDTH 48
#define TIP_WIDTH 240

struct page_wait {
	uint64_t start, length;
	uint32_t thread, context;
};

static int compare_wait_lengths(const void *left, const void *right)
{
	const struct page_wait *a = left, *b = right;

	return COMPARE(b->length, a->length)	   ?:
		       COMPARE(a->start, b->start) ?:
						     COMPARE(a->thread, b->thread);
}

static int compare_wait_starts(const void *left, const void *right)
{
	const struct page_wait *a = left, *b = right;

	return COMPARE(a->start, b->start) ?: compare_wait_lengths(left, right);
}

static void keep_longest(struct page_waits *waits)
{
	if (waits->all.len <= MOST_WAITS)
		return;
	vec_sort(&waits->all, compare_wait_lengths);
	waits->all.len = MOST_WAITS;
	waits->shortest = vec_last(&waits->all)->length;
}

bool page_waits_add(struct page_waits *waits, const struct profile *profile,
		    const struct bucket *bucket, uint64_t end, uint32_t thread)
{
	const struct context *context = &profile->contexts.at[bucket->context];
	uint64_t length = MIN(bucket->cost.weight, end);

	if ((!context->waker && !context->lock) || length < waits->shortest)
		return true;
	if (waits->all.len >= (size_t)2 * MOST_WAITS)
		keep_longest(waits);
	return vec_push(&waits->all, (struct page_wait){ .start = end - length,
							 .length = length,
							 .thread = thread,
							 .context = bucket->context });
}

void page_waits_write(struct page_waits *waits, const struct profile *profile, struct json *json)
{
	keep_longest(waits);
	vec_sort(&waits->all, compare_wait_starts);
	json_array(json, "waits");
	vec_each (wait, &waits->all) {
		const struct context *context = &profile->contexts.at[wait->context];
		const struct waker *waker = context_waker(profile, context);
		const struct lock *lock = context_lock(profile, context);

		json_array(json, NULL);
		json_uint(json, NULL, wait->start);
		json_uint(json, NULL, wait->thread);
		json_string(json, NULL,
			    path_printf("%s%.200s%s%s%.200s", lock ? "on " : "",
					lock ? lock->name : "", lock && waker ? ", " : "",
					waker ? "for " : "", waker ? waker->name : "")
				    .text);
		json_uint(json, NULL, wait->length);
		json_bool(json, NULL, false);
		json_end_array(json);
	}
	json_end_array(json);
}

static void write_process(const struct processes *processes, const struct traced_process *process,
			  struct json *json)
{
	const struct trace *trace = processes->trace;
	uint64_t first = trace->span.first;

	json_array(json, NULL);
	json_string(json, NULL, command_shorten(process->command, LABEL_WIDTH).text);
	json_uint(json, NULL, process->pid);
	json_string(json, NULL, trace->hosts.len > 1 ? trace_host_of(trace, process->run) : "");
	json_array(json, NULL);
	vec_each (program, &process->programs) {
		json_array(json, NULL);
		json_uint(json, NULL, program->start - MIN(first, program->start));
		json_uint(json, NULL, program->end - program->start);
		json_string(json, NULL, command_shorten(program->command, TIP_WIDTH).text);
		json_uint(json, NULL, program->cpu_ns);
		json_end_array(json);
	}
	json_end_array(json);
	json_end_array(json);
}

bool page_write_processes(struct profile *profile, struct json *json, struct error *err)
{
	AUTO(processes_free) struct processes processes;

	if (!processes_load_tree(&processes, profile, err))
		return false;
	json_array(json, "processes");
	vec_each (process, &processes.all)
		if (process->is_chosen)
			write_process(&processes, process, json);
	json_end_array(json);
	return true;
}
