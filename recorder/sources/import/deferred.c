#include "recorder/sources/import/deferred.h"

/* The kernel collects a chain in one page. */
#define MOST_FRAMES 510
/* Of the flags of perf_event_attr, and newer than some of the headers that we build with. */
#define DEFER_CALLCHAIN_BIT 38

struct deferred_chain {
	uint64_t time;
	size_t len;
	uint64_t addresses[];
};

struct chain_record {
	uint64_t cookie;
	struct fields addresses;
};

/* False for a record of another type, or one that is malformed. */
static bool decode_chain(const struct timed_record *timed, struct chain_record *chain)
{
	struct fields in = timed->record.body;

	if (timed->record.type != PERF_CALLCHAIN_DEFERRED || timed->tid == UINT32_MAX)
		return false;
	chain->cookie = fields_u64(&in);
	chain->addresses = fields_words(&in, fields_u64(&in));
	return chain->cookie && !in.in.overran;
}

static bool defers(const struct perf_event_attr *attr)
{
	uint8_t byte = ((const uint8_t *)attr)[PERF_ATTR_FLAGS_AT + DEFER_CALLCHAIN_BIT / CHAR_BIT];
	unsigned bit = DEFER_CALLCHAIN_BIT % CHAR_BIT;

	return byte >> (BYTE_ORDER == BIG_ENDIAN ? CHAR_BIT - 1 - bit : bit) & 1;
}

bool deferred_keep(struct deferred_chains *deferred, const struct timed_record *timed)
{
	struct chain_record decoded;
	struct deferred_chain *chain;

	if (!decode_chain(timed, &decoded) ||
	    map_get(&deferred->chains, decoded.cookie, timed->tid))
		return true;
	chain = malloc(sizeof(*chain) + decoded.addresses.in.left);
	if (!chain || !map_put_pointer(&deferred->chains, decoded.cookie, timed->tid, chain)) {
		free(chain);
		return false;
	}
	*chain = (struct deferred_chain){ .time = timed->time };
	while (decoded.addresses.in.left)
		chain->addresses[chain->len++] = fields_u64(&decoded.addresses);
	return true;
}

static bool scan_chain(struct deferred_chains *deferred, const struct timed_record *timed,
		       size_t batch)
{
	struct chain_record chain;
	bool is_near;

	if (!decode_chain(timed, &chain))
		return true;
	is_near = batch && map_get(&deferred->batches, chain.cookie, timed->tid) == batch;
	map_remove(&deferred->batches, chain.cookie, timed->tid);
	return is_near || deferred_keep(deferred, timed);
}

static bool scan_exec(struct deferred_chains *deferred, const struct timed_record *timed)
{
	struct change change;

	return !perf_parse_change(&timed->record, timed->time, false, &change) ||
	       change.kind != CHANGE_EXEC ||
	       vec_push(&deferred->execs,
			(struct exec_time){ .range.start = change.time, .tid = change.tid });
}

bool deferred_scan(struct deferred_chains *deferred, const struct perf_header *header,
		   const struct timed_record *timed, size_t batch, struct decoded_sample *scratch)
{
	switch (timed->record.type) {
	case PERF_CALLCHAIN_DEFERRED:
		return scan_chain(deferred, timed, batch);
	case PERF_RECORD_COMM:
		return scan_exec(deferred, timed);
	case PERF_RECORD_SAMPLE:
		return !batch || !defers(&timed->event->attr) ||
		       !decode_sample(header, timed, scratch) || !scratch->sample.cookie ||
		       map_get(&deferred->batches, scratch->sample.cookie, timed->tid) ||
		       map_put(&deferred->batches, scratch->sample.cookie, timed->tid, batch);
	default:
		return true;
	}
}

void deferred_end_scan(struct deferred_chains *deferred)
{
	map_free(&deferred->batches);
	vec_sort(&deferred->execs, range_compare);
}

/* A sample may still come between a chain and the return to user space, so each outlasts that. */
bool deferred_pass(struct deferred_chains *deferred, const struct timed_record *timed)
{
	struct chain_record chain;
	uint64_t last;

	if (!decode_chain(timed, &chain))
		return true;
	last = map_get(&deferred->latest, timed->tid, 0);
	if (last != chain.cookie) {
		free(map_get_pointer(&deferred->chains, last, timed->tid));
		map_remove(&deferred->chains, last, timed->tid);
	}
	return map_put(&deferred->latest, timed->tid, 0, chain.cookie);
}

/* From execve a thread returns to the first instruction of a program that did not call it. */
static bool is_of_next_program(const struct deferred_chains *deferred,
			       const struct deferred_chain *chain, const struct capture *capture)
{
	if (chain->len != 1)
		return false;
	for (size_t i = ranges_rank(&deferred->execs, capture->time);
	     i < deferred->execs.len && deferred->execs.at[i].range.start <= chain->time; i++)
		if (deferred->execs.at[i].tid == capture->tid)
			return true;
	return false;
}

void deferred_join(struct deferred_chains *deferred, const struct perf_event_attr *attr,
		   struct decoded_sample *decoded)
{
	struct capture *capture = &decoded->sample.capture;
	const struct deferred_chain *chain =
		map_get_pointer(&deferred->chains, decoded->sample.cookie, capture->tid);
	uint64_t *copy = decoded->other_chain;

	if (!chain || !chain->len || is_of_next_program(deferred, chain, capture)) {
		deferred->missing += !chain;
		capture->user_chain_is_lost = true;
		return;
	}
	memcpy(copy, chain->addresses, chain->len * sizeof(*copy));
	if (!capture->in_kernel && (attr->sample_type & PERF_SAMPLE_IP))
		copy[0] = capture->ip;
	capture->user_chain = (struct addresses){ .at = copy, .len = chain->len };
	capture->user_chain_is_cut = chain->len >= MOST_FRAMES;
}

void deferred_free(struct deferred_chains *deferred)
{
	map_each (entry, &deferred->chains)
		free(entry->value.pointer);
	map_free(&deferred->chains);
	map_free(&deferred->batches);
	map_free(&deferred->latest);
	vec_free(&deferred->execs);
}
