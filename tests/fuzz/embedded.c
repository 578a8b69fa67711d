/* ELF files within a larger file. The input is that file. */
#include <elf.h>
#include <sys/mman.h>

#include "dso/elf/embedded.h"
#include "tests/fuzz/fuzz.h"

#define MOST_FILES 16

static void run(struct cursor in)
{
	AUTO_CLOSE int fd = memfd_create("container", MFD_CLOEXEC);
	struct range rest = { .end = in.left };
	struct embedded_elf file;

	INSIST(write_all(fd, in.at, in.left));
	for (unsigned i = 0; i < MOST_FILES && embedded_find_last(fd, rest, &file); i++) {
		INSIST(file.bytes.start < rest.end && file.bytes.end <= in.left);
		INSIST(file.bytes.start <= file.code.start && file.code.start < file.code.end &&
		       file.code.end <= file.bytes.end);
		fuzz_touch_string(embedded_name(fd, &file).text);
		rest.end = file.bytes.start;
	}
}

static void sow(struct seeds *seeds)
{
	struct {
		Elf64_Ehdr header;
		Elf64_Phdr segment;
		Elf64_Shdr section;
	} file = {
		.header = { .e_ident = ELFMAG "\2\1\1",
			    .e_type = ET_DYN,
			    .e_phoff = sizeof(Elf64_Ehdr),
			    .e_shoff = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr),
			    .e_phentsize = sizeof(Elf64_Phdr),
			    .e_phnum = 1,
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = 1 },
		.segment = { .p_type = PT_LOAD, .p_flags = PF_X, .p_filesz = 100 },
		.section = { .sh_type = SHT_PROGBITS, .sh_offset = 8, .sh_size = 8 },
	};
	struct buffer seed = {};

	put_literal(&seed, "PK\3\4......................\4\0\2\0a.so..");
	buffer_bytes(&seed, &file, sizeof(file));
	buffer_bytes(&seed, &file, sizeof(file));
	seed_take(seeds, &seed);
}

FUZZ_TARGET("embedded", 5000)
