#include "dso/elf/symtab.h"

#include <lzma.h>

#include "base/buffer.h"
#include "dso/elf/bytes.h"

#define VERSION_HIDDEN 0x8000
#define LARGEST_MINI_DEBUG (512 * MIB)

static Elf_Scn *section_of_type(const struct elf_file *file, uint32_t type, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	return NULL;
}

static struct symtab assemble(struct workspace *work, const struct elf_file *file,
			      Elf_Data *entries, struct cursor strings)
{
	if (!entries || entries->d_type != ELF_T_SYM || !strings.left ||
	    strings.at[strings.left - 1]) {
		workspace_warn(work, TROUBLE_SYMBOLS, "a symbol table is damaged, and is not used");
		return (struct symtab){};
	}
	return (struct symtab){ .file = file,
				.entries = entries,
				.count = entries->d_size /
					 gelf_fsize(file->elf, ELF_T_SYM, 1, EV_CURRENT),
				.strings = strings };
}

static struct symtab from_section(struct workspace *work, const struct elf_file *file,
				  uint32_t type)
{
	GElf_Shdr header;
	Elf_Scn *section = section_of_type(file, type, &header);

	if (!section)
		return (struct symtab){};
	return assemble(work, file, elf_getdata(section, NULL),
			elf_section_bytes(elf_getscn(file->elf, header.sh_link)));
}

struct symtab symtab_static(struct workspace *work, const struct elf_file *file)
{
	return from_section(work, file, SHT_SYMTAB);
}

/* 0 if there is no such tag. */
static uint64_t dynamic_value(const struct elf_file *file, struct cursor dynamic, uint64_t wanted)
{
	for (uint64_t tag; (tag = cursor_little_endian(&dynamic, elf_word_size(file)));) {
		uint64_t value = cursor_little_endian(&dynamic, elf_word_size(file));

		if (tag == wanted)
			return value;
	}
	return 0;
}

static struct cursor dynamic_bytes(const struct elf_file *file, struct cursor dynamic, uint64_t tag)
{
	uint64_t address = dynamic_value(file, dynamic, tag);

	return address ? elf_bytes_at(file, address) : cursor_over(NULL, 0);
}

/* Nothing states the number of symbols, but the last chain of the hash table ends with them. */
static uint64_t count_by_gnu_hash(struct cursor in, size_t word)
{
	uint64_t buckets = cursor_u32(&in), first = cursor_u32(&in), filter = cursor_u32(&in);
	uint64_t last = 0;

	cursor_take(&in, sizeof(uint32_t) + filter * word);
	while (buckets-- && in.left) {
		uint32_t chain = cursor_u32(&in);

		last = MAX(last, chain);
	}
	if (last < first)
		return 0;
	cursor_take(&in, (last - first) * sizeof(uint32_t));
	while (in.left && !(cursor_u32(&in) & 1))
		last++;
	return in.overran ? 0 : last + 1;
}

static Elf_Data *entries_at(const struct elf_file *file, uint64_t address, uint64_t count)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return elf_getdata_rawchunk(
				file->elf, (int64_t)(address - segment.p_vaddr + segment.p_offset),
				gelf_fsize(file->elf, ELF_T_SYM, count, EV_CURRENT), ELF_T_SYM);
	return NULL;
}

/* For a file whose section headers were stripped: finds the table as the dynamic linker does. */
static struct symtab from_segment(struct workspace *work, const struct elf_file *file)
{
	struct cursor dynamic, hash, strings;
	struct symtab table = {};
	GElf_Phdr segment;
	uint64_t count;

	if (!elf_is_little_endian(file) || !elf_segment(file, PT_DYNAMIC, &segment))
		return table;
	dynamic = elf_bytes_at(file, segment.p_vaddr);
	hash = dynamic_bytes(file, dynamic, DT_HASH);
	count = cursor_item(&hash, 1, sizeof(uint32_t));
	if (!count)
		count = count_by_gnu_hash(dynamic_bytes(file, dynamic, DT_GNU_HASH),
					  elf_word_size(file));
	if (!count)
		return table;
	strings = dynamic_bytes(file, dynamic, DT_STRTAB);
	table = assemble(work, file,
			 entries_at(file, dynamic_value(file, dynamic, DT_SYMTAB), count),
			 cursor_take(&strings, dynamic_value(file, dynamic, DT_STRSZ)));
	table.versions = dynamic_bytes(file, dynamic, DT_VERSYM);
	return table;
}

struct symtab symtab_dynamic(struct workspace *work, const struct elf_file *file)
{
	struct symtab table;
	GElf_Shdr header;

	if (!elf_nextscn(file->elf, NULL))
		return from_segment(work, file);
	table = from_section(work, file, SHT_DYNSYM);
	if (elf_is_little_endian(file))
		table.versions = elf_section_bytes(section_of_type(file, SHT_GNU_versym, &header));
	return table;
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

struct symtab symtab_mini(struct workspace *work, const struct elf_file *file,
			  struct mini_debug *holder)
{
	struct cursor packed = elf_file_bytes(file, ".gnu_debugdata");
	struct buffer image = {};
	struct error ignored;
	lzma_ret status;

	if (!packed.left)
		return (struct symtab){};
	status = unpack_xz(packed, &image);
	holder->image = image.at;
	workspace_check(work, status != LZMA_MEM_ERROR);
	if (status == LZMA_STREAM_END &&
	    elf_file_open_image(&holder->file, image.at, image.len, &ignored))
		return symtab_static(work, &holder->file);
	workspace_warn(work, TROUBLE_MINI_DEBUG,
		       "its MiniDebugInfo (.gnu_debugdata) is damaged, and is not used");
	return (struct symtab){};
}

void mini_debug_close(struct mini_debug *mini)
{
	elf_file_close(&mini->file);
	free(mini->image);
	mini->image = NULL;
}

const char *symtab_entry(const struct symtab *table, size_t index, GElf_Sym *out)
{
	if (index >= table->count || !gelf_getsym(table->entries, (int)index, out))
		return NULL;
	return out->st_name < table->strings.left ? (const char *)table->strings.at + out->st_name :
						    "";
}

bool symtab_is_obsolete(const struct symtab *table, size_t index)
{
	struct cursor versions = table->versions;

	return cursor_item(&versions, index, sizeof(uint16_t)) & VERSION_HIDDEN;
}
