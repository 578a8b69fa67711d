#include "agent/preload/rebind.h"

#include <link.h>
#include <sys/mman.h>

#include "agent/preload/objects.h"
#include "base/range.h"

#define PAGE UINT64_C(4096)

struct rebinder {
	const struct rebinding *list;
	size_t count;
	uint64_t inner;
	struct range originals; /* what they span, which spares most searches */
	bool has_failed;

	const struct dl_phdr_info *image;
	struct dynamic_object object;
	uint64_t open_page; /* is writable for the moment */
	int protection;	    /* which it had */
};

static const Elf64_Phdr *find_segment(const struct dl_phdr_info *image, uint32_t type,
				      uint64_t address)
{
	for (const Elf64_Phdr *at = image->dlpi_phdr; at < image->dlpi_phdr + image->dlpi_phnum;
	     at++)
		if (at->p_type == type &&
		    (!address || address - image->dlpi_addr - at->p_vaddr < at->p_memsz))
			return at;
	return NULL;
}

/* The loader protects the pages that end within RELRO. */
static int protection_at(const struct dl_phdr_info *image, uint64_t address)
{
	const Elf64_Phdr *load = find_segment(image, PT_LOAD, address);

	if (!load || find_segment(image, PT_GNU_RELRO, address | (PAGE - 1)))
		return PROT_READ;
	return PROT_READ | (load->p_flags & PF_W ? PROT_WRITE : 0) |
	       (load->p_flags & PF_X ? PROT_EXEC : 0);
}

static void close_page(struct rebinder *self)
{
	if (self->open_page)
		sys(mprotect, self->open_page, PAGE, self->protection);
	self->open_page = 0;
}

static void poke(struct rebinder *self, uint64_t *word, uint64_t value)
{
	uint64_t page = (uintptr_t)word & -PAGE;
	int protection = protection_at(self->image, (uintptr_t)word);

	if (!(protection & PROT_WRITE) && page != self->open_page) {
		close_page(self);
		if (sys(mprotect, page, PAGE, PROT_READ | PROT_WRITE) != 0) {
			self->has_failed = true;
			return;
		}
		self->open_page = page;
		self->protection = protection;
	}
	*word = value;
}

static const struct rebinding *find_original(const struct rebinder *self, uint64_t address)
{
	for (size_t i = 0; range_holds(self->originals, address) && i < self->count; i++)
		if ((uintptr_t)self->list[i].original == address)
			return &self->list[i];
	return NULL;
}

/* What a reference stands for, which need not be bound yet. */
static const struct rebinding *find_referent(const struct rebinder *self,
					     const Elf64_Rela *reference)
{
	const Elf64_Sym *symbol =
		(Elf64_Sym *)pointer_to(self->object.table) + ELF64_R_SYM(reference->r_info);

	for (size_t i = 0; i < self->count; i++)
		if (self->list[i].original &&
		    streq(self->list[i].name, pointer_to(self->object.strings + symbol->st_name)))
			return &self->list[i];
	return find_original(self, self->object.base + symbol->st_value);
}

static void rebind_references(struct rebinder *self, struct range table, bool is_inner)
{
	for (const Elf64_Rela *at = pointer_to(table.start); (uintptr_t)at < table.end; at++) {
		uint64_t *word = pointer_to(self->object.base + at->r_offset);
		uint32_t type = ELF64_R_TYPE(at->r_info);
		const struct rebinding *found;

		if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT &&
		     type != R_X86_64_64) ||
		    at->r_offset % sizeof(*word))
			continue;
		found = is_inner ? find_referent(self, at) : NULL;
		if (found && !found->hears_inner_calls)
			poke(self, word, (uintptr_t)found->original);
		else if ((found = find_original(self, *word)))
			poke(self, word, (uintptr_t)found->hook);
	}
}

static void rebind_symbols(struct rebinder *self)
{
	Elf64_Sym *symbols = pointer_to(self->object.table);

	for (size_t i = dynamic_count_symbols(&self->object); i--;) {
		const struct rebinding *found =
			find_original(self, self->object.base + symbols[i].st_value);

		if (found && ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC)
			poke(self, &symbols[i].st_value,
			     (uintptr_t)found->hook - self->object.base);
	}
}

static bool has_originals(const struct rebinder *self)
{
	for (size_t i = 0; i < self->count; i++)
		if (self->list[i].original &&
		    find_segment(self->image, PT_LOAD, (uintptr_t)self->list[i].original))
			return true;
	return false;
}

static int rebind_object(struct dl_phdr_info *image, size_t size, void *context)
{
	const Elf64_Phdr *dynamic = find_segment(image, PT_DYNAMIC, 0);
	struct rebinder *self = context;
	bool is_inner = self->inner && find_segment(image, PT_LOAD, self->inner);

	(void)size;
	if (!dynamic)
		return 0;
	self->image = image;
	self->object =
		dynamic_open(&plain_memory, image->dlpi_addr, image->dlpi_addr + dynamic->p_vaddr);
	rebind_references(self, self->object.relocations, is_inner);
	rebind_references(self, self->object.call_relocations, is_inner);
	if (has_originals(self))
		rebind_symbols(self);
	close_page(self);
	return 0;
}

bool rebind(const struct rebinding *list, size_t count, const void *inner)
{
	struct rebinder self = { .list = list,
				 .count = count,
				 .inner = (uintptr_t)inner,
				 .originals.start = UINT64_MAX };

	for (size_t i = 0; i < count; i++) {
		uint64_t address = (uintptr_t)list[i].original;

		self.originals.start = MIN(self.originals.start, address ?: UINT64_MAX);
		self.originals.end = MAX(self.originals.end, address + 1);
	}
	NEXT(dl_iterate_phdr)(rebind_object, &self);
	return !self.has_failed;
}
