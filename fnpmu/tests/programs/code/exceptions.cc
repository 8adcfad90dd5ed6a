// Functions that throw and catch. They are analysed, never run.
#define KEEP extern "C" __attribute__((noinline))

volatile int sink;

KEEP int parse(int x) { if (x < 0) throw x; return sink; }

// It can return only from its catch block.
KEEP int catches(int x) {
    try {
        for (;;) parse(x--);
    } catch (int error) {
        return error;
    }
}

int main() { return 0; }
