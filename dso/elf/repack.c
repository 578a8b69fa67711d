#include "dso/elf/repack.h"

#include <libdeflate.h>
#include <lzma.h>
#include <sys/mman.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/parallel.h"

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif
#define STORED 0

/* Beyond what deflate can reach, and far beyond what zstd makes of DWARF. */
#define GREATEST_RATIO 2048
/* Zeros behind each section, which end a string or a number that damage has left open. */
#define PADDING 16
#define WORTH_THREADS (256 * KIB)
#define HUGE_PAGE (2 * MIB)
#define LARGEST_MINI_DEBUG (512 * MIB)

enum fill_result {
	FILLED,
	DAMAGED,
	NO_MEMORY
};

/* A section of the source, on its way into the image. */
struct repack_piece {
	size_t name;	      /* an index into the names */
	struct cursor memory; /* its bytes, if they are not to be read from the descriptor */
	uint64_t offset, stored_size, size;
	uint32_t codec;
	uint8_t *to;
	enum fill_result result;
};

struct repack_plan {
	const struct elf_file *from;
	int fd;
	const char *const *names;
	size_t count;
	VEC(struct repack_piece) pieces; /* in the order of the names */
	struct repacked *out;
};

static void plan_free(struct repack_plan *plan)
{
	vec_free(&plan->pieces);
}

static void note_damage(struct repack_plan *plan, size_t name, const char *what)
{
	if (!plan->out->damage.text[0])
		error_set(&plan->out->damage, "%s %s", plan->names[name], what);
}

static uint64_t take_number(struct cursor *in, size_t size, bool little_endian)
{
	uint64_t value = cursor_little_endian(in, size);

	return little_endian ? value : __builtin_bswap64(value) >> (64 - 8 * size);
}

/* Steps over an Elf_Chdr or, in a .zdebug section, "ZLIB" and a big-endian size. */
static bool read_compression(const struct repack_plan *plan, struct repack_piece *piece,
			     bool is_zdebug)
{
	size_t word = elf_word_size(plan->from), size = is_zdebug ? 12 : 3 * word;
	bool little_endian = elf_is_little_endian(plan->from);
	uint8_t head[sizeof(Elf64_Chdr)];
	struct cursor in = cursor_over(head, size);

	if (piece->stored_size < size)
		return false;
	if (plan->fd < 0)
		cursor_copy(&piece->memory, head, size);
	else if (!read_at(plan->fd, head, size, piece->offset))
		return false;
	piece->offset += size;
	piece->stored_size -= size;
	piece->codec = take_number(&in, 4, little_endian);
	if (is_zdebug) {
		piece->codec = ELFCOMPRESS_ZLIB;
		piece->size = take_number(&in, 8, false);
	} else {
		cursor_take(&in, word - 4);
		piece->size = take_number(&in, word, little_endian);
	}
	return piece->codec != STORED && piece->size / GREATEST_RATIO <= piece->stored_size;
}

static bool locate(const struct repack_plan *plan, Elf_Scn *section, struct repack_piece *piece)
{
	struct stat status;

	if (plan->fd < 0) {
		piece->memory = elf_section_bytes(section);
		return piece->memory.left == piece->stored_size;
	}
	return fstat(plan->fd, &status) == 0 && piece->offset <= (uint64_t)status.st_size &&
	       piece->stored_size <= status.st_size - piece->offset;
}

static bool plan_name(struct repack_plan *plan, size_t name)
{
	elf_each_section (section, plan->from) {
		const char *found = elf_section_name(plan->from, &section.header);
		bool is_zdebug =
			starts_with(found, ".zdebug") && streq(found + 2, plan->names[name] + 1);
		struct repack_piece piece = { .name = name, .offset = section.header.sh_offset };

		if (section.header.sh_type == SHT_NOBITS ||
		    (!is_zdebug && !streq(found, plan->names[name])))
			continue;
		piece.size = piece.stored_size = section.header.sh_size;
		if (!locate(plan, section.scn, &piece))
			note_damage(plan, name, "is cut short");
		else if ((is_zdebug || (section.header.sh_flags & SHF_COMPRESSED)) &&
			 !read_compression(plan, &piece, is_zdebug))
			note_damage(plan, name, "has a damaged compression header");
		else if (piece.codec > ELFCOMPRESS_ZSTD)
			note_damage(plan, name, "is compressed in an unknown way");
		else if (piece.size && !vec_push(&plan->pieces, piece))
			return false;
	}
	return true;
}

static enum fill_result inflate_zlib(const struct repack_piece *piece, const void *stored)
{
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	enum libdeflate_result result;

	if (!inflater)
		return NO_MEMORY;
	result = libdeflate_zlib_decompress(inflater, stored, piece->stored_size, piece->to,
					    piece->size, NULL);
	libdeflate_free_decompressor(inflater);
	return result == LIBDEFLATE_SUCCESS ? FILLED : DAMAGED;
}

static enum fill_result inflate_zstd(const struct repack_piece *piece, const void *stored)
{
	size_t size = ZSTD_decompress(piece->to, piece->size, stored, piece->stored_size);

	if (ZSTD_getErrorCode(size) == ZSTD_error_memory_allocation)
		return NO_MEMORY;
	return size == piece->size ? FILLED : DAMAGED;
}

static enum fill_result fill(const struct repack_piece *piece, int fd)
{
	const void *stored = piece->memory.at;
	AUTO_FREE void *copy = NULL;

	if (piece->codec == STORED && !stored)
		return read_at(fd, piece->to, piece->size, piece->offset) ? FILLED : DAMAGED;
	if (piece->codec == STORED) {
		memcpy(piece->to, stored, piece->size);
		return FILLED;
	}
	if (!stored) {
		stored = copy = malloc(piece->stored_size + 1);
		if (!copy)
			return NO_MEMORY;
		if (!read_at(fd, copy, piece->stored_size, piece->offset))
			return DAMAGED;
	}
	return piece->codec == ELFCOMPRESS_ZLIB ? inflate_zlib(piece, stored) :
						  inflate_zstd(piece, stored);
}

/* Runs on any thread, and so must leave libelf alone. */
static void fill_job(void *context, size_t index)
{
	struct repack_plan *plan = context;

	plan->pieces.at[index].result = fill(&plan->pieces.at[index], plan->fd);
}

static bool fill_pieces(struct repack_plan *plan, size_t image_size)
{
	if (image_size >= WORTH_THREADS)
		parallel_for(plan->pieces.len, fill_job, plan);
	else
		for (size_t i = 0; i < plan->pieces.len; i++)
			fill_job(plan, i);
	vec_each (piece, &plan->pieces) {
		if (piece->result == NO_MEMORY)
			return false;
		if (piece->result == DAMAGED)
			note_damage(plan, piece->name, "is damaged");
	}
	return true;
}

/* Both classes of ELF have the same fields in the same order, so one writer serves them. */
struct header_writer {
	uint8_t *at;
	size_t word;
	bool little_endian;
};

static void put(struct header_writer *out, uint64_t value, size_t size)
{
	for (size_t i = 0; i < size; i++)
		*out->at++ = value >> (8 * (out->little_endian ? i : size - 1 - i));
}

static void put_file_header(struct header_writer *out, const GElf_Ehdr *like, size_t sections)
{
	size_t size = out->word == 8 ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr);

	out->at = mempcpy(out->at, like->e_ident, EI_NIDENT);
	put(out, like->e_type, 2);
	put(out, like->e_machine, 2);
	put(out, EV_CURRENT, 4);
	out->at += 2 * out->word;  /* e_entry, e_phoff */
	put(out, size, out->word); /* e_shoff */
	put(out, like->e_flags, 4);
	put(out, size, 2);
	out->at += 4; /* e_phentsize, e_phnum */
	put(out, out->word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr), 2);
	put(out, sections, 2);
	put(out, sections - 1, 2); /* e_shstrndx */
}

static void put_section_header(struct header_writer *out, const GElf_Shdr *header)
{
	put(out, header->sh_name, 4);
	put(out, header->sh_type, 4);
	out->at += 2 * out->word; /* sh_flags, sh_addr */
	put(out, header->sh_offset, out->word);
	put(out, header->sh_size, out->word);
	out->at += 8 + 2 * out->word; /* sh_link, sh_info, sh_addralign, sh_entsize */
}

/* Where the pieces of one name have landed. If there is none, or one is damaged, it is SHT_NULL. */
static GElf_Shdr describe(const struct repack_plan *plan, size_t name, const uint8_t *image)
{
	GElf_Shdr header = {};

	vec_each (piece, &plan->pieces) {
		if (piece->name != name)
			continue;
		if (piece->result != FILLED)
			return (GElf_Shdr){};
		header.sh_type = SHT_PROGBITS;
		header.sh_offset = header.sh_offset ?: (size_t)(piece->to - image);
		header.sh_size += piece->size;
	}
	return header;
}

/* The image begins with the headers, then the section names. */
static size_t names_offset(const struct repack_plan *plan)
{
	return sizeof(Elf64_Ehdr) + (plan->count + 2) * sizeof(Elf64_Shdr);
}

static void put_headers(const struct repack_plan *plan, uint8_t *image)
{
	struct header_writer out = { .at = image,
				     .word = elf_word_size(plan->from),
				     .little_endian = elf_is_little_endian(plan->from) };
	GElf_Shdr names = { .sh_type = SHT_STRTAB, .sh_offset = names_offset(plan), .sh_size = 1 };

	put_file_header(&out, &plan->from->header, plan->count + 2);
	put_section_header(&out, &(GElf_Shdr){});
	for (size_t i = 0; i < plan->count; i++) {
		GElf_Shdr header = describe(plan, i, image);
		size_t size = strlen(plan->names[i]) + 1;

		/* libdw tells a .dwo from the names of its sections, even of empty ones. */
		header.sh_name = header.sh_type == SHT_NULL ? 0 : names.sh_size;
		memcpy(image + names.sh_offset + names.sh_size, plan->names[i], size);
		names.sh_size += size;
		put_section_header(&out, &header);
	}
	put_section_header(&out, &names);
}

/* Faulting a large image in by small pages costs about as much as inflating it. */
static void *allocate_image(size_t size)
{
	void *image;

	if (size < HUGE_PAGE)
		return malloc(size);
	size = roundup(size, HUGE_PAGE);
	image = aligned_alloc(HUGE_PAGE, size);
	if (image)
		madvise(image, size, MADV_HUGEPAGE);
	return image;
}

static bool build(struct repack_plan *plan)
{
	size_t head = names_offset(plan) + PADDING, size;
	struct error ignored;
	uint8_t *image, *at;

	for (size_t i = 0; i < plan->count; i++)
		head += strlen(plan->names[i]) + 1;
	size = head;
	vec_each (piece, &plan->pieces) {
		if (piece->size > SIZE_MAX / 4 || size > SIZE_MAX / 4)
			return false;
		size += piece->size + PADDING;
	}
	plan->out->image = image = allocate_image(size);
	if (!image)
		return false;
	at = (uint8_t *)memset(image, 0, head) + head;
	vec_each (piece, &plan->pieces) {
		piece->to = at;
		at += piece->size;
		if (piece == vec_last(&plan->pieces) || piece[1].name != piece->name)
			at = (uint8_t *)memset(at, 0, PADDING) + PADDING;
	}
	if (fill_pieces(plan, size)) {
		put_headers(plan, image);
		if (elf_file_open_image(&plan->out->file, image, size, &ignored))
			return true;
	}
	repacked_close(plan->out);
	return false;
}

bool repack_sections(const struct elf_file *from, int fd, const char *const names[], size_t count,
		     struct repacked *out)
{
	AUTO(plan_free)
	struct repack_plan plan = {
		.from = from, .fd = fd, .names = names, .count = count, .out = out
	};

	*out = (struct repacked){};
	for (size_t i = 0; i < count; i++)
		if (!plan_name(&plan, i))
			return false;
	return build(&plan);
}

bool repack_bytes(const struct elf_file *like, const char *const names[],
		  const struct cursor contents[], size_t count, struct repacked *out)
{
	AUTO(plan_free)
	struct repack_plan plan = {
		.from = like, .fd = -1, .names = names, .count = count, .out = out
	};

	*out = (struct repacked){};
	for (size_t i = 0; i < count; i++) {
		struct repack_piece piece = { .name = i,
					      .memory = contents[i],
					      .size = contents[i].left };

		if (piece.size && !vec_push(&plan.pieces, piece))
			return false;
	}
	return build(&plan);
}

static lzma_ret unpack_xz(struct cursor in, struct buffer *out)
{
	lzma_stream stream = { .next_in = in.at, .avail_in = in.left };
	lzma_ret status = lzma_stream_decoder(&stream, LARGEST_MINI_DEBUG, 0);

	while (status == LZMA_OK && out->len < LARGEST_MINI_DEBUG) {
		stream.avail_out = MAX(out->len, 64 * KIB);
		stream.next_out = buffer_room(out, stream.avail_out);
		status = stream.next_out ? lzma_code(&stream, LZMA_FINISH) : LZMA_MEM_ERROR;
		out->len = stream.total_out;
	}
	lzma_end(&stream);
	return status;
}

bool repack_mini_debug(const struct elf_file *from, struct repacked *out)
{
	struct cursor packed = elf_file_bytes(from, ".gnu_debugdata");
	struct buffer image = {};
	lzma_ret status;

	*out = (struct repacked){};
	if (!packed.left)
		return true;
	status = unpack_xz(packed, &image);
	out->image = image.at;
	if (status != LZMA_STREAM_END ||
	    !elf_file_open_image(&out->file, image.at, image.len, &out->damage))
		error_set(&out->damage, "its MiniDebugInfo (.gnu_debugdata) is damaged");
	return status != LZMA_MEM_ERROR;
}

void repacked_close(struct repacked *repacked)
{
	elf_file_close(&repacked->file);
	free(repacked->image);
	repacked->image = NULL;
}
