# Run by riskfit/compiled.py in a copy of this folder, with CmdStan's environment active.
CPU ?= native
MATH = $(CMDSTAN)/stan/lib/stan_math
LIBRARIES = $(wildcard $(MATH)/lib/eigen_* $(MATH)/lib/boost_* $(MATH)/lib/sundials_*/include)

# Every file gets the same -march, since Eigen's allocator depends on it.
FLAGS = -std=c++17 -march=$(CPU) -pthread -fopenmp -fno-math-errno -DNDEBUG -Wno-psabi
STAN_FLAGS = -O2 -w -D_REENTRANT -DBOOST_DISABLE_ASSERTS -DSTAN_NO_RANGE_CHECKS -DTBB_INTERFACE_NEW \
	-I$(CMDSTAN)/stan/src -I$(MATH) $(addprefix -I,$(LIBRARIES)) -isystem $(CONDA_PREFIX)/include
# model.cpp makes the one autodiff tape itself, and so needs no TBB. With no C++ library to load either, the program
# starts in under half the time.
STAN_FLAGS += -DSTAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
STATIC = -static-libstdc++ -static-libgcc

all: sampler kernels.so

sampler: model.o chain.o likelihood.o cells_double.o cells_float.o whitening.o
	$(CXX) $(FLAGS) $^ -L$(CONDA_PREFIX)/lib -Wl,-rpath,$(CONDA_PREFIX)/lib -Wl,--as-needed $(STATIC) -no-pie -s -o $@

regression_generated.hpp: regression.stan
	$(CMDSTAN)/bin/stanc --allow-undefined --name=regression_model --o=$@ $<

# In so large a file the compiler would otherwise stop short of inlining autodiff's smallest steps.
INLINING = --param=max-inline-insns-single=400 --param=max-inline-insns-auto=60 --param=inline-unit-growth=300

model.o: model.cpp model.hpp regression_generated.hpp bundle.hpp likelihood.hpp whitening.hpp
	$(CXX) $(FLAGS) $(STAN_FLAGS) $(INLINING) -c $< -o $@

chain.o: chain.cpp sampler.hpp metric.hpp model.hpp bundle.hpp likelihood.hpp
	$(CXX) $(FLAGS) $(STAN_FLAGS) -c $< -o $@

likelihood.o: likelihood.cpp likelihood.hpp sparse.hpp bundle.hpp
	$(CXX) $(FLAGS) -O3 -Wall -c $< -o $@

cells_%.o: cells.cpp likelihood.hpp censoring.hpp families.hpp com_poisson.hpp special.hpp batch.hpp bundle.hpp
	$(CXX) $(FLAGS) -O3 -Wall -fno-strict-aliasing -DRISKFIT_REAL=$* -c $< -o $@

# The factor's loops are too short to gain from the vectors of -O3.
whitening.o: whitening.cpp whitening.hpp stage.hpp factored.hpp field.hpp cholesky.hpp levels.hpp batch.hpp sparse.hpp bundle.hpp
	$(CXX) $(FLAGS) -O2 -Wall -fno-strict-aliasing -c $< -o $@

# Python loads the library, so it must need none of the tools' own.
KERNELS = counts.o distinct.o figures.o information.o league.o mixing.o pareto.o pointwise.o propagation.o quadrature.o sums.o tabulated.o
KERNEL_FLAGS = $(filter-out -fopenmp,$(FLAGS)) -O3 -Wall -fno-strict-aliasing -fopenmp-simd -fPIC -fvisibility=hidden

# Or the compiler will not divide in vectors on one side of a condition.
league.o: KERNEL_FLAGS += -fno-trapping-math

kernels.so: $(KERNELS)
	$(CXX) $(KERNEL_FLAGS) -shared $^ $(STATIC) -Wl,--exclude-libs,ALL -s -o $@

propagation.o tabulated.o: tabulated.hpp
$(KERNELS): %.o: %.cpp distinct.hpp runs.hpp pareto.hpp table.hpp censoring.hpp families.hpp com_poisson.hpp special.hpp batch.hpp
	$(CXX) $(KERNEL_FLAGS) -c $< -o $@
