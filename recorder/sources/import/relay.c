#include "recorder/sources/import/relay.h"

#include <sys/mman.h>

#include "base/units.h"
#include "recorder/sources/import/definitions.h"

#define KSYMBOL_UNREGISTER 1

static struct object *identify(void *context, const struct mapping *mapping, struct error *err)
{
	return binaries_identify(&((struct relay *)context)->binaries, mapping, err);
}

static void open_file(void *context, struct object *object)
{
	binaries_open(&((struct relay *)context)->binaries, object);
}

static struct object *find_kernel_object(void *context, uint64_t address, uint64_t time,
					 struct error *err)
{
	(void)time;
	return imported_kernel_object(&((struct relay *)context)->kernel, address, err);
}

static const char *find_kernel_name(void *context, const struct object *object, uint64_t address,
				    struct range *range)
{
	return imported_kernel_name(&((struct relay *)context)->kernel, object, address, range);
}

struct relay *relay_new(struct perf_header *header, struct pipeline *pipeline,
			const struct resolve_options *options, const struct listener *listener,
			struct error *err)
{
	struct objects *objects = &pipeline->objects;
	struct relay *relay = calloc(1, sizeof(*relay));

	if (!relay) {
		error_set(err, "out of memory");
		return NULL;
	}
	relay->header = relay->binaries.header = relay->kernel.header = header;
	relay->binaries.objects = relay->kernel.objects = objects;
	relay->binaries.has_sysroot = options->sysroot;
	relay->pipeline = pipeline;
	relay->binaries.resolver = resolver_new(options, NULL, listener, err);
	if (!relay->binaries.resolver) {
		relay_free(relay);
		return NULL;
	}
	objects->host = (struct host){ .context = relay,
				       .identify = identify,
				       .open_file = open_file,
				       .kernel_object = find_kernel_object,
				       .kernel_name = find_kernel_name };
	return relay;
}

void relay_free(struct relay *relay)
{
	if (!relay)
		return;
	binaries_free(&relay->binaries);
	imported_kernel_free(&relay->kernel);
	deferred_free(&relay->deferred);
	map_each (entry, &relay->sums)
		queue_free(entry->value.pointer);
	map_free(&relay->sums);
	map_free(&relay->counts);
	free(relay);
}

bool relay_wants(uint32_t type)
{
	switch (type) {
	case PERF_RECORD_MMAP ... PERF_RECORD_THROTTLE:
	case PERF_RECORD_FORK:
	case PERF_RECORD_SAMPLE:
	case PERF_RECORD_MMAP2:
	case PERF_RECORD_LOST_SAMPLES:
	case PERF_KSYMBOL:
	case PERF_CALLCHAIN_DEFERRED:
		return true;
	default:
		return false;
	}
}

static bool is_made_up(const struct dated_record *dated)
{
	return dated->has_time && !dated->time;
}

static bool is_lost_total(const struct dated_record *dated)
{
	return dated->record.type == PERF_RECORD_LOST_SAMPLES && is_made_up(dated) &&
	       perf_parse_loss(&dated->record).count;
}

static bool skip_malformed(struct relay *relay)
{
	relay->malformed++;
	return true;
}

/* A sum is held for the last moment of its thread, when its name and mappings are still known. */
static bool hold_sum(struct relay *relay, const struct dated_record *dated)
{
	const struct capture *capture = &relay->decoded.sample.capture;
	struct queue *sums;

	dated->event->has_sums = true;
	if (!decode_sample(relay->header, dated, &relay->decoded))
		return skip_malformed(relay);
	sums = map_get_pointer(&relay->sums, capture->tid, 0) ?:
		       arena_alloc(&relay->header->strings.arena, sizeof(*sums));
	return sums && map_put_pointer(&relay->sums, capture->tid, 0, sums) &&
	       queue_add(sums, dated);
}

bool relay_foresee(struct relay *relay, const struct dated_record *dated)
{
	struct mapping mapping;

	dated->event->samples += dated->record.type == PERF_RECORD_SAMPLE;
	relay->has_lost_totals |= is_lost_total(dated);
	if (decode_is_sum(dated))
		return hold_sum(relay, dated);
	return dated->record.type != PERF_RECORD_MMAP2 ||
	       !perf_parse_mapping(&dated->record, dated->time, &mapping) ||
	       binaries_foresee(&relay->binaries, &mapping);
}

/* Where a group's leader reads the counters, each that has moved has a sample of that weight. */
static bool put_counts(struct relay *relay, const struct perf_event_attr *attr, struct error *err)
{
	struct capture *capture = &relay->decoded.sample.capture;
	uint64_t thread = attr->inherit ? capture->tid : 0;

	for (uint64_t id, value;
	     perf_sample_next_count(&relay->decoded.sample, attr->read_format, &id, &value);) {
		const struct perf_event *event = map_get_pointer(&relay->header->by_id, id, 0);
		uint64_t last = (map_get(&relay->counts, id, thread) ?: 1) - 1;

		if (!event || perf_event_is_dummy(event) || value <= last || value >= UINTPTR_MAX)
			continue;
		if (!map_put(&relay->counts, id, thread, value + 1))
			return fail_memory(err);
		capture->event = event->id;
		capture->weight = value - last;
		if (!pipeline_sample(relay->pipeline, capture, err))
			return false;
	}
	return true;
}

static bool put_sample(struct relay *relay, const struct dated_record *dated, struct error *err)
{
	if (!decode_sample(relay->header, dated, &relay->decoded))
		return skip_malformed(relay);
	if (relay->decoded.sample.cookie)
		deferred_join(&relay->deferred, &dated->event->attr, &relay->decoded);
	if (relay->decoded.sample.counts.in.left)
		return put_counts(relay, &dated->event->attr, err);
	return pipeline_sample(relay->pipeline, &relay->decoded.sample.capture, err);
}

static bool put_sums(struct relay *relay, uint32_t tid, uint64_t time, struct error *err)
{
	struct queue *sums = map_get_pointer(&relay->sums, tid, 0);

	for (;;) {
		AUTO_FREE struct queued *sum = sums ? queue_take(sums, UINT64_MAX) : NULL;

		if (!sum)
			return true;
		sum->dated.time = time;
		if (!put_sample(relay, &sum->dated, err))
			return false;
	}
}

static bool put_mapping(struct relay *relay, const struct dated_record *dated, struct error *err)
{
	unsigned mode = perf_record_mode(&dated->record);
	struct mapping mapping;

	if (!perf_parse_mapping(&dated->record, dated->time, &mapping))
		return skip_malformed(relay);
	if (mode == PERF_RECORD_MISC_KERNEL)
		return imported_kernel_map(&relay->kernel, &mapping) || fail_memory(err);
	if (mode > PERF_RECORD_MISC_USER || !(mapping.protection & PROT_EXEC) ||
	    mapping.range.start == mapping.range.end)
		return true;
	/* Old kernels gave its address there. */
	if (streq(mapping.name, "[vdso]"))
		mapping.offset = 0;
	return pipeline_map(relay->pipeline, &mapping, err);
}

static bool put_change(struct relay *relay, const struct dated_record *dated, struct error *err)
{
	struct change change;

	if (!perf_parse_change(&dated->record, dated->time, relay->watches_cpus, &change))
		return skip_malformed(relay);
	if (change.kind == CHANGE_EXIT && !put_sums(relay, change.tid, change.time, err))
		return false;
	return pipeline_change(relay->pipeline, &change, err);
}

static bool put_function(struct relay *relay, struct fields in, struct error *err)
{
	struct range range = { .start = fields_u64(&in) };
	const char *name;
	unsigned flags;

	range.end = range.start + fields_u32(&in);
	fields_u16(&in); /* the type */
	flags = fields_u16(&in);
	name = cursor_c_string(&in.in);
	if (in.in.overran)
		return skip_malformed(relay);
	return imported_kernel_function(&relay->kernel, range,
					flags & KSYMBOL_UNREGISTER ? NULL : name) ||
	       fail_memory(err);
}

/* A ring's loss goes by whichever event wrote next. A dummy has the id of the first real one. */
static bool put_loss(struct relay *relay, const struct dated_record *dated, struct error *err)
{
	struct record record = { .type = RECORD_LOSS,
				 .time = dated->time,
				 .loss = perf_parse_loss(&dated->record) };
	bool is_overflow = dated->record.type == PERF_RECORD_LOST;

	relay->overflows += is_overflow;
	if (is_overflow && relay->has_lost_totals)
		return true;
	record.loss.event = dated->event->id;
	if (dated->record.type == PERF_RECORD_LOST_SAMPLES && perf_event_is_dummy(dated->event))
		record.loss.kind = LOSS_TASK_RECORDS;
	return !record.loss.count || pipeline_record(relay->pipeline, &record, err);
}

bool relay_put(struct relay *relay, struct dated_record dated, struct error *err)
{
	/* A process that was there already does not have the mappings that its parent has now. */
	if (dated.record.type == PERF_RECORD_FORK &&
	    (is_made_up(&dated) || (dated.record.misc & PERF_RECORD_MISC_FORK_EXEC)))
		return true;
	dated.time = MAX(dated.time, relay->start);
	switch (dated.record.type) {
	case PERF_RECORD_SAMPLE:
		return put_sample(relay, &dated, err);
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return put_mapping(relay, &dated, err);
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return put_change(relay, &dated, err);
	case PERF_KSYMBOL:
		return put_function(relay, dated.record.body, err);
	case PERF_CALLCHAIN_DEFERRED:
		return deferred_pass(&relay->deferred, &dated) || fail_memory(err);
	default:
		return put_loss(relay, &dated, err);
	}
}

bool relay_finish(struct relay *relay, uint64_t time, struct error *err)
{
	map_each (entry, &relay->sums)
		if (!put_sums(relay, entry->a, time, err))
			return false;
	return true;
}

bool relay_write_caveats(const struct relay *relay, struct error *err)
{
	struct path overflows = path_printf(
		"perf's buffers overflowed %s time%s; if mappings were among what was lost, later "
		"frames may be unknown or misnamed",
		say_count(relay->overflows).text, plural(relay->overflows));
	struct path malformed =
		path_printf("left out of perf.data: %s malformed record%s",
			    say_count(relay->malformed).text, plural(relay->malformed));
	struct path missing = path_printf(
		"perf.data lacks the deferred user stack of %s sample%s: it was lost, or the thread "
		"was still in the kernel when the recording ended",
		say_count(relay->deferred.missing).text, plural(relay->deferred.missing));

	return (!relay->overflows || pipeline_caveat(relay->pipeline, "", overflows.text, err)) &&
	       (!relay->malformed || pipeline_caveat(relay->pipeline, "", malformed.text, err)) &&
	       (!relay->deferred.missing ||
		pipeline_caveat(relay->pipeline, "", missing.text, err)) &&
	       binaries_write_caveats(&relay->binaries, relay->pipeline, err) &&
	       imported_kernel_write_caveats(&relay->kernel, relay->pipeline, err);
}
