/*
 * unwind_dumps PROGRAM < DUMPS: unwinds what self_sampled.h or stepped.c of tests/programs/stacks
 * wrote in a program with fixed addresses, on any machine. Each line is "whole" or "cut", then the
 * frames' addresses from the outermost; a return address is moved back into its call.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "dso/elf/file.h"
#include "dso/unwind/walk.h"

struct program {
	struct elf_file file;
	struct unwind_table *table;
};

static bool find_code(void *context, uint64_t address, struct code_range *code)
{
	struct program *program = context;

	*code = (struct code_range){ .range = { .start = address, .end = address + 4 },
				     .table = program->table,
				     .owner = program };
	return loads_offset(program->file.loads, address, &code->offset);
}

static bool read_dump(const struct arch *arch, struct machine *machine)
{
	static uint8_t stack[MIB];
	uint64_t size;

	*machine = (struct machine){ .arch = arch,
				     .registers.known = (UINT64_C(1) << arch->registers) - 1 };
	if (fread(machine->registers.value, arch->registers * sizeof(uint64_t), 1, stdin) != 1 ||
	    fread(&size, sizeof(size), 1, stdin) != 1 || size > sizeof(stack))
		return false;
	machine->stack_address = machine->registers.value[arch->sp];
	machine->stack = stack;
	machine->stack_size = size;
	return fread(stack, 1, size, stdin) == size;
}

static void print_frame(const struct program *program, const struct walked_frame *frame)
{
	uint64_t address = frame->offset;

	if (frame->owner)
		loads_address(program->file.loads, frame->offset, &address);
	printf(" %" PRIx64, address - !frame->exact);
}

int main(int argc, char **argv)
{
	AUTO_CLOSE int fd = argc == 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
	struct program program = {};
	struct walk walk = { .find_code = find_code, .context = &program, .most_frames = 4096 };
	struct walked_frames frames = {};
	const struct arch *arch;
	struct error err;

	if (fd < 0 || !elf_file_open(&program.file, fd, &err) ||
	    !(arch = arch_of_machine(program.file.header.e_machine)) ||
	    !(program.table = unwind_table_open(fd, arch))) {
		fputs("usage: unwind_dumps PROGRAM < DUMPS\n", stderr);
		return 2;
	}
	while (read_dump(arch, &walk.machine)) {
		fputs(walk_stack(&walk, &frames) == WALK_ROOT ? "whole" : "cut", stdout);
		for (size_t i = frames.len; i--;)
			print_frame(&program, &frames.at[i]);
		putchar('\n');
	}
	vec_free(&frames);
	unwind_table_close(program.table);
	elf_file_close(&program.file);
	return !feof(stdin);
}
