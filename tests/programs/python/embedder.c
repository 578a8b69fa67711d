/* A program with Python in it, which it starts twice. */
void Py_Initialize(void);
void Py_Finalize(void);
int PyRun_SimpleString(const char *text);

__attribute__((noinline)) int run_script(const char *text)
{
	int status;

	Py_Initialize();
	status = PyRun_SimpleString(text);
	Py_Finalize();
	return status;
}

int main(int argc, char **argv)
{
	return argc != 3 || run_script(argv[1]) || run_script(argv[2]);
}
