# The sanitizers (g++) and the fuzzers (clang), on the C++ core without Python or TensorFlow.

CHECKS := build/checks
CORE := $(wildcard ops/core/*.cc)
CHECK_HEADERS := $(wildcard ops/core/*.h ops/checks/*.h)
CHECK_FLAGS := -std=c++17 -g1 -fno-omit-frame-pointer -pthread -Wall -Wextra
FUZZERS ?= layout filters heap tfrecord csv numbers
FUZZ_SECONDS ?= 30

COMPILE_address := g++ -O0 -fsanitize=address,undefined -fno-sanitize-recover=all
COMPILE_thread := g++ -O1 -fsanitize=thread
COMPILE_fuzzer := clang++ -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all

# Older sanitizers cannot start under the wide address randomization of newer kernels.
UNRANDOMIZED = $(shell setarch -R true 2>/dev/null && echo setarch -R)
RUN_CHECK = cd $(CHECKS)/samples && TSAN_OPTIONS=halt_on_error=1 $(UNRANDOMIZED)
FRESH_SAMPLES = rm -rf $(CHECKS)/samples && $(BIN)/python ops/checks/samples.py $(CHECKS)/samples

.PHONY: sanitize fuzz

sanitize: $(CHECKS)/address/read_samples $(CHECKS)/thread/read_samples | $(OP)
	$(FRESH_SAMPLES)
	$(RUN_CHECK) ../address/read_samples
	$(FRESH_SAMPLES)
	$(RUN_CHECK) ../thread/read_samples

# What a fuzzer finds stays in build/checks/fuzzer.
fuzz: | $(OP)
	$(MAKE) -s -j$$(nproc) $(FUZZERS:%=$(CHECKS)/fuzzer/fuzz_%)
	$(FRESH_SAMPLES)
	for name in $(FUZZERS); do \
	  ($(RUN_CHECK) ../fuzzer/fuzz_$$name seeds/$$name -artifact_prefix=../fuzzer/ -verbosity=0 \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=20 -detect_leaks=0 -print_funcs=0 \
	    -print_final_stats=1) || exit 1; \
	done

# Some codecs live in Python modules, which load only if Python's symbols are there. Those are
# never used, so each is a few bytes of nothing.
$(CHECKS)/libpython_stubs.so: | $(OP)
	mkdir -p $(@D)
	$(BIN)/python -c 'from tfra.native.library import *; print(*codec_paths().values(), sep="\n")' \
	  | xargs -d '\n' nm -D --undefined-only | grep -ow '_\?Py\w*' | sort -u \
	  | sed 's/.*/char &[8];/' | g++ -x c++ -shared -fPIC -o $@ -

define check_rules
$(CHECKS)/$(1)/core.o: $(CORE) $(CHECK_HEADERS)
	mkdir -p $$(@D)
	$(COMPILE_$(1)) $(CHECK_FLAGS) $(CORE:%=-include %) -c -x c++ /dev/null -o $$@

$(CHECKS)/$(1)/$(2): ops/checks/$(2).cc $(CHECKS)/$(1)/core.o $(CHECKS)/libpython_stubs.so
	$(COMPILE_$(1)) $(3) $(CHECK_FLAGS) -Wl,--no-as-needed $$(abspath $$^) -ldl -o $$@
endef

$(eval $(call check_rules,address,read_samples))
$(eval $(call check_rules,thread,read_samples))
$(eval $(call check_rules,fuzzer,fuzz_%,-fsanitize=fuzzer))
