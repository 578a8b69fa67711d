/*
 * The one parser of the kernel's perf records, whether they lie in a ring or in perf.data. They may
 * have any fields, in either byte order, and be from any machine.
 */
#pragma once

#include <byteswap.h>
#include <linux/perf_event.h>

#include "base/cursor.h"
#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

/* PERF_FORMAT_LOST, which headers before Linux 6.0 lack. */
#define FORMAT_LOST (1U << 4)
#define MOST_RECORD_WORDS (UINT16_MAX / sizeof(uint64_t))

/* A cursor that knows the byte order of the machine that wrote the bytes. */
struct fields {
	struct cursor in;
	bool is_swapped;
};

static inline uint64_t fields_u64(struct fields *fields)
{
	uint64_t value = cursor_native_u64(&fields->in);

	return fields->is_swapped ? bswap_64(value) : value;
}

static inline uint32_t fields_u32(struct fields *fields)
{
	uint32_t value = cursor_native_u32(&fields->in);

	return fields->is_swapped ? bswap_32(value) : value;
}

static inline uint16_t fields_u16(struct fields *fields)
{
	uint16_t value;

	cursor_copy(&fields->in, &value, sizeof(value));
	return fields->is_swapped ? bswap_16(value) : value;
}

static inline struct fields fields_take(struct fields *fields, uint64_t size)
{
	return (struct fields){ .in = cursor_take(&fields->in, size),
				.is_swapped = fields->is_swapped };
}

/* A list of that many 64-bit words. */
static inline struct fields fields_words(struct fields *fields, uint64_t count)
{
	return fields_take(fields, MIN(count, UINT32_MAX) * sizeof(uint64_t));
}

/* Reads a word that is there only if `is_present`. */
static inline uint64_t fields_u64_if(struct fields *fields, uint64_t is_present)
{
	return is_present ? fields_u64(fields) : 0;
}

struct perf_record {
	uint32_t type;
	uint16_t misc;
	struct fields body;
};

static inline unsigned perf_record_mode(const struct perf_record *record)
{
	return record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
}

/* What a sample starts with, and with sample_id_all any other record ends with. */
struct perf_sample_id {
	uint64_t id, ip, time;
	uint32_t pid, tid, cpu;
};

/*
 * Reads the fields of a sample_type, and steps over them. It is inline so that fields which a
 * caller rules out, or does not use, cost nothing.
 */
static inline __attribute__((always_inline)) struct perf_sample_id
perf_parse_id(struct fields *in, bool is_sample, uint64_t type)
{
	const uint64_t trailer = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
				 PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
	struct perf_sample_id id = { .pid = UINT32_MAX, .tid = UINT32_MAX };

	if (is_sample) {
		id.id = fields_u64_if(in, type & PERF_SAMPLE_IDENTIFIER);
		id.ip = fields_u64_if(in, type & PERF_SAMPLE_IP);
	} else {
		fields_take(in, in->in.left - __builtin_popcountll(type & trailer) * sizeof(type));
	}
	if (type & PERF_SAMPLE_TID) {
		id.pid = fields_u32(in);
		id.tid = fields_u32(in);
	}
	id.time = fields_u64_if(in, type & PERF_SAMPLE_TIME);
	fields_u64_if(in, is_sample && (type & PERF_SAMPLE_ADDR));
	if (type & PERF_SAMPLE_ID)
		id.id = fields_u64(in);
	fields_u64_if(in, type & PERF_SAMPLE_STREAM_ID);
	if (type & PERF_SAMPLE_CPU) {
		id.cpu = fields_u32(in);
		fields_u32(in);
	}
	if (!is_sample && (type & PERF_SAMPLE_IDENTIFIER))
		id.id = fields_u64(in);
	return id;
}

/* What it takes to parse the samples of one event. */
struct perf_format {
	const struct perf_event_attr *attr;
	/* For the registers of 64-bit and of 32-bit code. NULL if that cannot be unwound. */
	const struct arch *arch_64, *arch_32;
	/* MOST_RECORD_WORDS for a copy of the chain; NULL if it is aligned and in our byte order.
	 */
	uint64_t *chain;
};

struct perf_sample {
	struct capture capture;
	struct fields counts; /* of PERF_SAMPLE_READ, from the first value on */
	struct fields raw, branches;
	uint64_t cookie; /* of a user chain that is deferred, or 0 */
};

/* The weight of a sample that does not state one; 0 if it varies. */
uint64_t perf_attr_period(const struct perf_event_attr *attr);

/* These are false if the record is malformed. What they give points into it. */

/* perf_parse_id() has taken `id`, by which the format was found, off the body. */
bool perf_parse_sample(struct perf_record *record, const struct perf_sample_id *id,
		       const struct perf_format *format, struct perf_sample *sample);
/* The protection lacks PROT_EXEC for a mapping of data. */
bool perf_parse_mapping(const struct perf_record *record, uint64_t time, struct mapping *mapping);
/* For COMM, FORK and EXIT. `watches_cpus` if the events are not bound to tasks. */
bool perf_parse_change(const struct perf_record *record, uint64_t time, bool watches_cpus,
		       struct change *change);
/* The count is 0 if the record tells of no loss. The event is left to the caller. */
struct loss_record perf_parse_loss(const struct perf_record *record);

/* For a chain that lies in a sample's raw data. */
void perf_parse_chain(struct fields *in, const struct perf_format *format,
		      struct perf_sample *sample);
/* These take the next of a sample's counts, and of its branches. False after the last. */
bool perf_sample_next_count(struct perf_sample *sample, uint64_t read_format, uint64_t *id,
			    uint64_t *value);
bool perf_sample_next_branch(struct perf_sample *sample, uint64_t *from);
