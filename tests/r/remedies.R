# Makes remedies.json, and the tables that it is about. Run from the project's root, with the packages below installed.
suppressMessages({
  library(splines); library(mgcv); library(quantreg); library(MASS); library(glmnet); library(sandwich)
  library(jsonlite)
})
from <- function(name, package) get(data(list = name, package = package, envir = environment()))
tables <- list(
  engel = from("engel", "quantreg"), stackloss = stackloss, hills = hills,
  pima = rbind(Pima.tr, Pima.te), boston = Boston[c("medv", "crim", "chas", "nox", "rm", "dis", "rad", "lstat")]
)
for (name in names(tables)) write.csv(tables[[name]], sprintf("tests/data/%s.csv", name), row.names = FALSE)
read <- function(name) read.csv(sprintf(if (name == "mcycle") "examples/%s.csv" else "tests/data/%s.csv", name))
case <- function(data, formula, options, ...) list(data = data, formula = formula, options = options, ...)
none <- setNames(list(), character())

# The first rows, and the same with each number moved past its range.
new_rows <- function(d, columns) {
  near <- d[round(seq(1, nrow(d), length.out = 12)), ]
  far <- near[1:2, ]
  for (name in columns) far[[name]] <- range(d[[name]]) + c(-0.1, 0.1) * diff(range(d[[name]]))
  rbind(near, far)
}
spline <- function(data, formula, column, family = "gaussian") {
  d <- read(data)
  m <- glm(as.formula(formula), family, d, control = glm.control(1e-14, 100))
  new <- new_rows(d, column)
  found <- suppressWarnings(predict(m, new, "response", se.fit = TRUE))
  case(data, formula, list(family = family), new = new, params = unname(coef(m)), fit = unname(found$fit), se = unname(found$se.fit))
}

# `same` has our basis and penalty, and so must give our numbers. `usual` is mgcv's own, with room to bend.
smooth <- function(data, outcome, columns, others = character(), family = "gaussian") {
  d <- read(data)
  d <- d[complete.cases(d[c(outcome, columns, others)]), ]
  if (family == "binomial") d[[outcome]] <- d[[outcome]] == "Yes"
  ours <- list(gaussian = gaussian(), binomial = binomial(), gamma = Gamma("log"), poisson = quasipoisson())[[family]]
  written <- function(more) paste(outcome, "~", paste(c(others, sprintf("s(%s%s)", columns, more)), collapse = " + "))
  knots <- lapply(d[columns], function(x) {
    inner <- quantile(unique(x), seq(0, 1, length.out = min(18, length(unique(x)))), names = FALSE)
    c(min(x) - 3:1, inner, max(x) + 1:3)
  })
  same <- bam(as.formula(written(sprintf(", bs = 'bs', k = %d", lengths(knots) - 4))), ours, d, knots = knots,
    control = gam.control(epsilon = 1e-12))
  usual <- gam(as.formula(written(", k = 20")), ours, d, method = "REML")
  new <- new_rows(d, character())[1:12, ]
  described <- function(m) {
    found <- predict(m, new, type = "response", se.fit = TRUE)
    s <- summary(m)
    list(fit = c(found$fit), se = c(found$se.fit), edf = I(s$edf), p = I(s$s.pv), params = I(unname(s$p.coeff)))
  }
  case(data, written(""), list(family = family), new = new[c(columns, others)], same = described(same), usual = described(usual))
}
quantiles <- function(data, formula, q) {
  set.seed(1)
  m <- suppressWarnings(rq(as.formula(formula), q, read(data)))
  case(data, formula, list(q = q), params = as.list(coef(m)), loss = m$rho, aic = AIC(m)[1],
    se = unname(coef(suppressWarnings(summary(m, se = "boot", R = 3000)))[, 2]))
}
huber <- function(data, formula, weights = NULL) {
  d <- read(data)
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  m <- rlm(as.formula(formula), d, weights = .w, acc = 1e-13, maxit = 2000)
  case(data, formula, if (is.null(weights)) none else list(weights = weights), params = unname(coef(m)),
    se = unname(coef(summary(m))[, 2]), scale = m$s, w = m$w, sandwich = unname(sqrt(diag(sandwich(m)))))
}
net <- function(data, outcome, family, penalty, l1_ratio, exposure = NULL) {
  d <- read(data)
  columns <- setdiff(names(d)[sapply(d, is.numeric)], c(outcome, exposure))
  m <- glmnet(as.matrix(d[columns]), d[[outcome]], family, alpha = l1_ratio, lambda = penalty * 2^(6:0), thresh = 1e-20,
    offset = if (!is.null(exposure)) log(d[[exposure]]), maxit = 1e7)
  options <- c(list(family = family, penalty = penalty, l1_ratio = l1_ratio), exposure = exposure)
  case(data, paste(outcome, "~", paste(columns, collapse = " + ")), options, params = unname(coef(m)[, 7]))
}
glmnet.control(epsnr = 1e-12, mxitnr = 200, fdev = 0)

answers <- list(
  splines = list(
    spline("mcycle", "accel ~ ns(times, 8)", "times"), spline("mcycle", "accel ~ bs(times, df = 7)", "times"),
    spline("mcycle", "accel ~ bs(times, df = 6, degree = 1)", "times"), spline("mcycle", "accel ~ ns(times, 1)", "times"),
    spline("mcycle", "accel ~ ns(times, knots = c(15, 20, 20, 30), Boundary.knots = c(5, 50))", "times"),
    spline("mcycle", "accel ~ bs(times, df = 6, Boundary.knots = c(10, 50))", "times"),
    spline("boston", "medv ~ ns(log(crim), 4) + bs(lstat) * chas", "lstat"),
    spline("boston", "medv ~ ns(rm, 3) * ns(dis, 2)", c("rm", "dis")),
    spline("pima", "I(glu > 130) ~ type + ns(age, 3):type + bs(bmi, df = 4, degree = 2)", "bmi", "binomial")
  ),
  smooths = list(
    smooth("mcycle", "accel", "times"), smooth("boston", "medv", c("lstat", "rm", "dis"), "chas"),
    smooth("airquality", "Ozone", c("Temp", "Wind"), family = "gamma"),
    smooth("pima", "type", c("age", "bmi", "glu"), "npreg", "binomial"),
    smooth("pima", "npreg", c("age", "glu"), family = "poisson")
  ),
  quantiles = list(
    quantiles("engel", "foodexp ~ income", 0.5), quantiles("engel", "foodexp ~ income", 0.1),
    quantiles("engel", "log(foodexp) ~ log(income)", 0.9), quantiles("boston", "medv ~ crim + nox + rm + dis + lstat", 0.25),
    quantiles("pima", "bmi ~ type * age + skin + ped", 0.75), quantiles("chicks", "weight ~ Time + I(Time^2)", 0.6)
  ),
  huber = list(
    huber("stackloss", "stack.loss ~ Air.Flow + Water.Temp + Acid.Conc."), huber("hills", "time ~ dist + climb"),
    huber("boston", "log(medv) ~ crim + rm * chas + lstat"), huber("hills", "time ~ climb", "dist")
  ),
  nets = list(
    net("pima", "type", "binomial", 0.02, 1), net("pima", "type", "binomial", 0.05, 0.3), net("pima", "type", "binomial", 0.1, 0),
    net("pima", "npreg", "poisson", 0.1, 1), net("pima", "npreg", "poisson", 0.05, 0.5, "age")
  )
)
write(toJSON(answers, digits = NA, auto_unbox = TRUE, null = "null", dataframe = "columns"), "tests/r/remedies.json")
