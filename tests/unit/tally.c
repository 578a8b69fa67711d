#include "tests/unit/tally.h"

#include <xxhash.h>

#include "tests/unit/forge.h"

static uint64_t digest(const struct sample *sample)
{
	const uint64_t fields[] = { sample->time, sample->weight, sample->event,
				    sample->cpu,  sample->end,	  sample->thread->tid };
	uint64_t hash = XXH64(fields, sizeof(fields), 0);

	for (size_t i = 0; i < sample->depth; i++) {
		const uint64_t frame[] = { sample->frames[i].offset,
					   frame_tag(&sample->frames[i]) };

		hash = XXH64(frame, sizeof(frame), hash);
	}
	return hash;
}

static bool count_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	(void)header, (void)err;
	((struct tally *)context)->chunks++;
	return true;
}

static bool count_record(void *context, const struct record *record, struct error *err)
{
	((struct tally *)context)->records++;
	return record_check(record, err);
}

static bool count_sample(void *context, const struct sample *sample, struct error *err)
{
	struct tally *tally = context;

	if (tally->samples < TALLY_DIGESTS)
		tally->digests[tally->samples] = digest(sample);
	tally->samples++;
	return (sample->shared <= sample->depth && sample->end < STACK_END_COUNT) ||
	       fail(err, "the decoder gave an impossible sample");
}

static bool count_symbol(void *context, const struct symbol *symbol, struct error *err)
{
	((struct tally *)context)->symbols++;
	return (symbol->depth && symbol->range.start <= symbol->range.end) ||
	       fail(err, "the decoder gave an impossible symbol");
}

static bool count_mark(void *context, const struct mark *mark, struct error *err)
{
	((struct tally *)context)->marks++;
	return (mark_types_are_valid(mark->types) && mark->thread->run <= MAX_RUN) ||
	       fail(err, "the decoder gave an impossible mark");
}

static bool count_damage(void *context, const struct damage *damage, struct error *err)
{
	struct tally *tally = context;

	(void)err;
	if (!tally->damages++)
		error_set(&tally->first_damage, "%s", damage->cause);
	return true;
}

struct tally tally_trace(const void *bytes, size_t size)
{
	AUTO_CLOSE int fd = forge_open(bytes, size);
	struct tally tally = {};
	const struct visitor visitor = { .context = &tally,
					 .chunk = count_chunk,
					 .record = count_record,
					 .sample = count_sample,
					 .symbol = count_symbol,
					 .damage = count_damage,
					 .mark = count_mark };

	tally.read = decode_trace(cursor_over(NULL, 0), fd, &visitor, &tally.result, &tally.err);
	return tally;
}
