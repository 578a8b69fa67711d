#include "recorder/sources/marks/extract.h"

#include <byteswap.h>
#include <errno.h>
#include <sys/mman.h>

#include "base/output.h"
#include "dso/elf/file.h"
#include "recorder/sources/marks/collector.h"

/* The memory was mapped by itself, so it starts a page, though perhaps not a segment. */
#define SMALLEST_PAGE 4096

struct extraction {
	const struct listener *listener;
	int fd;
	uint64_t size;
	struct elf_file core;
	struct output output;
	struct pipeline *pipeline;
	uint32_t next_event;
	size_t found;
};

static void extraction_free(struct extraction *extraction)
{
	pipeline_free(extraction->pipeline);
	draft_close(&extraction->output.draft);
	elf_file_close(&extraction->core);
	close_fd(&extraction->fd);
}

static bool collect(struct extraction *extraction, struct mark_memory *memory, size_t block_count,
		    struct error *err)
{
	static const struct events no_rules;
	struct mark_supply collection = { .memory = memory,
					  .block_count = block_count,
					  .flags = MARK_IS_FLIGHT,
					  .events = &no_rules,
					  .first_event = extraction->next_event };
	struct mark_collector *collector =
		collector_new(&collection, extraction->pipeline, extraction->listener);
	bool done = collector ? collector_start_run(collector, err) &&
					collector_conclude(collector, err) :
				fail_memory(err);

	if (done)
		extraction->next_event = collector_catalog(collector)->next_event;
	extraction->found++;
	collector_free(collector);
	return done;
}

/* It is read into memory of our own, since a core does not keep segments aligned. */
static bool try_page(struct extraction *extraction, uint64_t offset, uint64_t left,
		     struct error *err)
{
	uint32_t head[offsetof(struct mark_memory, rule_count) / 4];
	uint32_t order, flags, blocks;
	struct mark_memory *memory;
	bool done;

	if (!read_at(extraction->fd, head, sizeof(head), offset) ||
	    memcmp(head, MARK_MEMORY_MAGIC, 8) != 0)
		return true;
	order = head[offsetof(struct mark_memory, byte_order) / 4];
	flags = head[offsetof(struct mark_memory, flags) / 4];
	blocks = head[offsetof(struct mark_memory, block_count) / 4];
	if (order == bswap_32(MARK_BYTE_ORDER))
		return fail(err, "it is from a machine of the other byte order; extract it there");
	if (order != MARK_BYTE_ORDER || !(flags & MARK_IS_FLIGHT) || blocks > MARK_MAX_BLOCKS)
		return true;
	if (mark_memory_size(blocks) > left) {
		tell_warning(extraction->listener,
			     "the core is cut short, and lacks some of the hits");
		blocks = (left - sizeof(*memory)) / MARK_BLOCK_SIZE;
	}
	memory = malloc(mark_memory_size(blocks));
	done = memory && read_at(extraction->fd, memory, mark_memory_size(blocks), offset) ?
		       collect(extraction, memory, blocks, err) :
		       fail_errno(err, "cannot read it");
	free(memory);
	return done;
}

static bool search_core(struct extraction *extraction, struct error *err)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(extraction->core.elf, i, &segment); i++) {
		uint64_t size = MIN(segment.p_filesz,
				    extraction->size - MIN(segment.p_offset, extraction->size));

		if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W))
			continue;
		for (uint64_t at = 0; at + sizeof(struct mark_memory) <= size; at += SMALLEST_PAGE)
			if (!try_page(extraction, segment.p_offset + at, size - at, err))
				return false;
	}
	return extraction->found ||
	       fail(err,
		    "it has no flight recorder; run the program with TR_MARK_FLIGHT=4M, or another size");
}

static bool open_core(struct extraction *extraction, const char *path, struct error *err)
{
	struct stat status;

	extraction->fd = open_regular(path);
	if (extraction->fd < 0 || fstat(extraction->fd, &status) != 0)
		return fail(err, "%s", errno == EINVAL ? "not a regular file" : strerror(errno));
	extraction->size = status.st_size;
	return (elf_file_open_core(&extraction->core, extraction->fd, err) &&
		extraction->core.header.e_type == ET_CORE) ||
	       fail(err, "not a core dump");
}

bool extract_marks(const char *core, const char *output, const struct listener *listener,
		   struct record_totals *totals, struct error *err)
{
	AUTO(extraction_free)
	struct extraction extraction = { .listener = listener,
					 .fd = -1,
					 .output.draft = DRAFT_INIT };
	struct record command = { .type = RECORD_COMMAND,
				  .command = { .argv = { .at = &core, .len = 1 },
					       .directory = "",
					       .producer = PACKAGE_STRING } };

	if (!open_core(&extraction, core, err))
		return fail_within(err, "%s", core);
	if (!output_open(&extraction.output, output, err))
		return false;
	extraction.pipeline = pipeline_new(extraction.output.draft.fd);
	if (!extraction.pipeline)
		return fail_memory(err);
	if (!pipeline_record(extraction.pipeline, &command, err) || !search_core(&extraction, err))
		return fail_within(err, "%s", core);
	if (!sink_finish(&extraction.pipeline->sink, true, err))
		return fail_within(err, "%s", output);
	*totals = extraction.pipeline->sink.totals;
	return output_publish(&extraction.output, OUTPUT_KEEP_OLD, err);
}
