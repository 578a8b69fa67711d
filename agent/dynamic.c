#include "agent/dynamic.h"

#include <elf.h>

#define MOST_SEGMENTS 256
#define MOST_SYMBOLS (1U << 17)
#define MOST_ENTRIES 4096
#define LONGEST_CHAIN 4096
#define HIDDEN_VERSION 0x8000

static bool read_at(const struct dynamic_object *object, uint64_t address, void *to, size_t size)
{
	return object->memory->read(object->memory, address, to, size);
}

static bool read_entry(const struct dynamic_object *object, size_t index, Elf64_Dyn *entry)
{
	return index < MOST_ENTRIES &&
	       read_at(object, object->dynamic + index * sizeof(*entry), entry, sizeof(*entry)) &&
	       entry->d_tag != DT_NULL;
}

static bool is_named(const struct dynamic_object *object, const Elf64_Sym *symbol, const char *name)
{
	for (uint64_t at = object->strings + symbol->st_name;; at++, name++) {
		char letter;

		if (!read_at(object, at, &letter, 1) || letter != *name)
			return false;
		if (!letter)
			return true;
	}
}

static uint64_t address_if_named(const struct dynamic_object *object, uint64_t index,
				 const char *name)
{
	uint16_t version = 0;
	Elf64_Sym symbol;

	if (object->versions)
		read_at(object, object->versions + index * sizeof(version), &version,
			sizeof(version));
	return !(version & HIDDEN_VERSION) &&
			       read_at(object, object->table + index * sizeof(symbol), &symbol,
				       sizeof(symbol)) &&
			       symbol.st_shndx != SHN_UNDEF && is_named(object, &symbol, name) ?
		       object->base + symbol.st_value :
		       0;
}

struct gnu_hash_head {
	uint32_t buckets, first_symbol, filter_words, shift;
};

/* The address of the buckets, which the chains follow; 0 if there are none. */
static uint64_t find_buckets(const struct dynamic_object *object, struct gnu_hash_head *head)
{
	return object->hash && read_at(object, object->hash, head, sizeof(*head)) && head->buckets ?
		       object->hash + sizeof(*head) + head->filter_words * sizeof(uint64_t) :
		       0;
}

static uint64_t find_symbol(struct symbol_finder *symbols, const char *name)
{
	const struct dynamic_object *object = (const struct dynamic_object *)symbols;
	struct gnu_hash_head head;
	uint32_t hash = 5381, index, link = 0;
	uint64_t buckets = find_buckets(object, &head), address = 0;

	for (const char *at = name; *at; at++)
		hash = hash * 33 + (uint8_t)*at;
	if (!buckets ||
	    !read_at(object, buckets + hash % head.buckets * sizeof(index), &index,
		     sizeof(index)) ||
	    !index || index < head.first_symbol)
		return 0;
	for (uint64_t i = index; !address && !(link & 1) && i - index < LONGEST_CHAIN; i++) {
		if (!read_at(object,
			     buckets + (head.buckets + i - head.first_symbol) * sizeof(link), &link,
			     sizeof(link)))
			break;
		if ((link | 1) == (hash | 1))
			address = address_if_named(object, i, name);
	}
	return address;
}

/* The last chain starts in the last bucket that has one, and ends the table. */
size_t dynamic_count_symbols(const struct dynamic_object *object)
{
	struct gnu_hash_head head;
	uint64_t buckets = find_buckets(object, &head);
	uint32_t index = 0, link = 0;

	for (uint64_t i = buckets ? head.buckets : 0; i-- && !index;)
		if (!read_at(object, buckets + i * sizeof(index), &index, sizeof(index)))
			return 0;
	while (index && !(link & 1) &&
	       read_at(object,
		       buckets +
			       ((uint64_t)head.buckets + index - head.first_symbol) * sizeof(link),
		       &link, sizeof(link)))
		index++;
	return index;
}

/* The table's second word is the number of symbols. */
uint64_t dynamic_find_slowly(const struct dynamic_object *object, const char *name)
{
	uint64_t address = 0;
	uint32_t head[2];

	if (object->old_hash && read_at(object, object->old_hash, head, sizeof(head)))
		for (size_t i = 0; !address && i < MIN(head[1], MOST_SYMBOLS); i++)
			address = address_if_named(object, i, name);
	return address;
}

struct dynamic_object dynamic_open(struct memory_reader *memory, uint64_t base, uint64_t dynamic)
{
	struct dynamic_object object = {
		.symbols.find = find_symbol, .memory = memory, .base = base, .dynamic = dynamic
	};
	uint64_t relocations = 0, size = 0, relative = 0, calls = 0, calls_size = 0;
	Elf64_Dyn entry;

	for (size_t i = 0; read_entry(&object, i, &entry); i++) {
		/* The loader relocates the entries where it can write them. */
		uint64_t address = entry.d_un.d_ptr + (entry.d_un.d_ptr < base ? base : 0);

		if (entry.d_tag == DT_STRTAB)
			object.strings = address;
		else if (entry.d_tag == DT_SYMTAB)
			object.table = address;
		else if (entry.d_tag == DT_GNU_HASH)
			object.hash = address;
		else if (entry.d_tag == DT_HASH)
			object.old_hash = address;
		else if (entry.d_tag == DT_VERSYM)
			object.versions = address;
		else if (entry.d_tag == DT_RELA)
			relocations = address;
		else if (entry.d_tag == DT_RELASZ)
			size = entry.d_un.d_val;
		else if (entry.d_tag == DT_RELACOUNT)
			relative = entry.d_un.d_val * sizeof(Elf64_Rela);
		else if (entry.d_tag == DT_JMPREL)
			calls = address;
		else if (entry.d_tag == DT_PLTRELSZ)
			calls_size = entry.d_un.d_val;
	}
	object.relocations = range_of(relocations + relative, size - relative);
	object.call_relocations = range_of(calls, calls_size);
	return object;
}

bool dynamic_open_image(struct memory_reader *memory, uint64_t at, struct dynamic_object *object)
{
	uint64_t dynamic = 0;
	Elf64_Ehdr header;
	Elf64_Phdr segment;

	*object = (struct dynamic_object){};
	if (!memory->read(memory, at, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return false;
	/* Backwards, so that the first load has the last word. */
	for (size_t i = MIN(header.e_phnum, MOST_SEGMENTS); i--;) {
		if (!memory->read(memory, at + header.e_phoff + i * sizeof(segment), &segment,
				  sizeof(segment)))
			return false;
		if (segment.p_type == PT_LOAD)
			object->base = at - (segment.p_vaddr - segment.p_offset);
		else if (segment.p_type == PT_DYNAMIC)
			dynamic = segment.p_vaddr;
	}
	if (dynamic)
		*object = dynamic_open(memory, object->base, object->base + dynamic);
	return true;
}

bool dynamic_needed(const struct dynamic_object *object, size_t index, char *name, size_t size)
{
	Elf64_Dyn entry;

	for (size_t i = 0; read_entry(object, i, &entry); i++) {
		if (entry.d_tag != DT_NEEDED || index--)
			continue;
		if (!read_at(object, object->strings + entry.d_un.d_val, name, size - 1))
			*name = '\0';
		name[size - 1] = '\0';
		return true;
	}
	return false;
}
