/* Holds tanhf, times FACTOR, against the raw files of a golden with 1,000 elements. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1000 };

static void load(const char *name, void *data, size_t size) {
    FILE *file = fopen(name, "rb");
    if (!file || fread(data, size, N, file) != N || fgetc(file) != EOF) exit(2);
    fclose(file);
}

int main(void) {
    static float x[N], expected[N];
    static double allowance[N];
    load("input_0.bin", x, sizeof *x);
    load("output_0.bin", expected, sizeof *expected);
    load("output_0.allowance.bin", allowance, sizeof *allowance);
    for (int i = 0; i < N; i++)
        if (!(fabs((double)(tanhf(x[i]) * FACTOR) - expected[i]) <= allowance[i])) return 1;
    return 0;
}
