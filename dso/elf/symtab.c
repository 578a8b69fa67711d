#include "dso/elf/symtab.h"

#include "dso/elf/bytes.h"

#define VERSION_HIDDEN 0x8000
#define PREFETCH_AHEAD 16

static struct elf_section section_of_type(const struct elf_file *file, uint32_t type)
{
	elf_each_section (section, file)
		if (section.header.sh_type == type)
			return section;
	return (struct elf_section){};
}

static struct symtab assemble(const struct elf_file *file, Elf_Data *entries, struct cursor strings)
{
	if (!entries || entries->d_type != ELF_T_SYM || !strings.left ||
	    strings.at[strings.left - 1])
		return (struct symtab){ .is_damaged = true };
	return (struct symtab){ .file = file,
				.entries = entries,
				.count = entries->d_size /
					 gelf_fsize(file->elf, ELF_T_SYM, 1, EV_CURRENT),
				.strings = strings };
}

static struct symtab from_section(const struct elf_file *file, uint32_t type)
{
	struct elf_section section = section_of_type(file, type);

	if (!section.scn)
		return (struct symtab){};
	return assemble(file, elf_getdata(section.scn, NULL),
			elf_section_bytes(elf_getscn(file->elf, section.header.sh_link)));
}

struct symtab symtab_static(const struct elf_file *file)
{
	return from_section(file, SHT_SYMTAB);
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
	struct range offsets = elf_offsets_at(file, address);
	size_t size = gelf_fsize(file->elf, ELF_T_SYM, count, EV_CURRENT);

	return offsets.end ?
		       elf_getdata_rawchunk(file->elf, (int64_t)offsets.start, size, ELF_T_SYM) :
		       NULL;
}

/* For a file whose section headers were stripped: finds the table as the dynamic linker does. */
static struct symtab from_segment(const struct elf_file *file)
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
	table = assemble(file, entries_at(file, dynamic_value(file, dynamic, DT_SYMTAB), count),
			 cursor_take(&strings, dynamic_value(file, dynamic, DT_STRSZ)));
	table.versions = dynamic_bytes(file, dynamic, DT_VERSYM);
	return table;
}

struct symtab symtab_dynamic(const struct elf_file *file)
{
	struct symtab table;

	if (!elf_nextscn(file->elf, NULL))
		return from_segment(file);
	table = from_section(file, SHT_DYNSYM);
	if (elf_is_little_endian(file))
		table.versions = elf_section_bytes(section_of_type(file, SHT_GNU_versym).scn);
	return table;
}

struct symtab symtab_fullest(const struct elf_file *file)
{
	return from_section(file, section_of_type(file, SHT_SYMTAB).scn ? SHT_SYMTAB : SHT_DYNSYM);
}

bool symtab_read(const struct symtab *table, struct elf_symbol *symbol)
{
	if (symbol->index >= table->count ||
	    !gelf_getsym(table->entries, (int)symbol->index, &symbol->entry))
		return false;
	symbol->name = symbol->entry.st_name < table->strings.left ?
			       (const char *)table->strings.at + symbol->entry.st_name :
			       "";
	return true;
}

/* In both classes of ELF, st_name comes first. */
static const void *name_at(const struct symtab *table, size_t index)
{
	size_t size = elf_word_size(table->file) == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
	uint32_t name;

	memcpy(&name, (const char *)table->entries->d_buf + index * size, sizeof(name));
	return table->strings.at + MIN(name, table->strings.left - 1);
}

bool symtab_next(const struct symtab *table, struct elf_symbol *symbol)
{
	for (symbol->index++; symtab_read(table, symbol); symbol->index++) {
		/* Names lie in no order, and a walk would wait for each. */
		__builtin_prefetch(
			name_at(table, MIN(symbol->index + PREFETCH_AHEAD, table->count - 1)));
		if (symbol->entry.st_shndx != SHN_UNDEF)
			return true;
	}
	return false;
}

bool symtab_is_obsolete(const struct symtab *table, size_t index)
{
	struct cursor versions = table->versions;

	return cursor_item(&versions, index, sizeof(uint16_t)) & VERSION_HIDDEN;
}
