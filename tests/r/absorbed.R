# Makes absorbed.json. Run from the project's root after grouped.R, with fixest 0.13 or later, ivreg and sandwich.
suppressMessages({ library(fixest); library(ivreg); library(jsonlite) })
write.csv(Kmenta, "tests/data/kmenta.csv", row.names = FALSE)
read <- function(name) read.csv(sprintf("tests/data/%s.csv", name))
case <- function(data, formula, options, ...) list(data = data, formula = formula, options = options, ...)

absorbed <- function(data, formula, model = "ols", cov = "classical", cluster = NULL, weights = NULL) {
  d <- read(data)
  f <- as.formula(formula)
  w <- if (!is.null(weights)) d[[weights]]
  m <- if (model %in% c("ols", "iv")) feols(f, d, weights = w, fixef.tol = 1e-11, notes = FALSE) else
    feglm(f, d, family = c(logit = "binomial", poisson = "poisson")[[model]], glm.tol = 1e-12, fixef.tol = 1e-11, notes = FALSE)
  vcov <- if (!is.null(cluster)) reformulate(cluster) else c(classical = "iid", HC1 = "hetero")[[cov]]
  adjust <- ssc(K.adj = cov != "classical" || !is.null(cluster) || model %in% c("ols", "iv"))
  case(data, formula, c(list(cov = if (is.null(cluster)) cov else "CR1"), cluster = list(cluster)[!is.null(cluster)], weights = weights),
    model = model, estimate = coef(m), se = se(m, vcov = vcov, ssc = adjust), nobs = nobs(m),
    within = if (model == "ols") unname(r2(m, "wr2")), resid = head(resid(m), 12))
}

instrumented <- function(data, formula, ours, cov = "classical", weights = NULL) {
  d <- read(data)
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  m <- ivreg(as.formula(formula), data = d, weights = .w)
  vcov <- switch(cov, classical = NULL, HAC = function(m, ...) sandwich::NeweyWest(m, 2, prewhite = FALSE, adjust = TRUE),
    function(m, ...) sandwich::vcovHC(m, type = cov))
  s <- summary(m, vcov. = vcov)
  tests <- s$diagnostics
  case(data, ours, c(list(cov = cov), lags = if (cov == "HAC") 2, weights = weights), names = rownames(coef(s)),
    estimate = coef(s)[, 1], se = coef(s)[, 2], first_stage = tests[grepl("Weak", rownames(tests)), 3],
    endogeneity = tests["Wu-Hausman", 3], sargan = if (cov == "classical") tests["Sargan", 3], rsquared = s$r.squared)
}

wages <- c("log(wage) ~ experience + I(experience^2) + education | experience + I(experience^2) + meducation + feducation",
  "log(wage) ~ experience + I(experience^2) | education ~ meducation + feducation")
answers <- list(
  absorbed = list(
    absorbed("grunfeld", "invest ~ value + capital | firm"),
    absorbed("grunfeld", "invest ~ value + capital | firm + year", cov = "HC1"),
    absorbed("grunfeld", "log(invest) ~ log(value) | firm + year", cluster = "firm", weights = "capital"),
    absorbed("fatalities", "log(fatal) ~ beertax + jail | state + year", cluster = "state"),
    absorbed("petersen", "y ~ x | firm", cluster = c("firm", "year")),
    absorbed("cake", "angle ~ temp | recipe^replicate", cluster = "replicate"),
    absorbed("grouseticks", "TICKS ~ HEIGHT | YEAR", "poisson", cluster = "LOCATION"),
    absorbed("fatalities", "fatal ~ beertax + unemp + offset(log(pop)) | state + year", "poisson"),
    absorbed("epil", "y ~ V4 | subject", "poisson", cluster = "subject"),
    absorbed("chicks", "I(weight > 8 * Time + 40) ~ Time | Chick", "logit"),
    absorbed("cigarettes", "log(packs) ~ log(income) | state + year | log(price) ~ tax + taxs", "iv", cluster = "state")
  ),
  instrumented = c(
    lapply(c("classical", "HC0", "HC1", "HC2", "HC3", "HAC"), function(cov) instrumented("mroz", wages[1], wages[2], cov)),
    list(
      instrumented("mroz", wages[1], wages[2], weights = "hours"),
      instrumented("kmenta", "Q ~ D + P | D + F + A", "Q ~ D | P ~ F + A"),
      instrumented("mroz", "log(wage) ~ education + experience | meducation + feducation + age + youngkids",
        "log(wage) ~ 1 | education + experience ~ meducation + feducation + age + youngkids")
    )
  )
)
write(toJSON(answers, digits = NA, auto_unbox = TRUE, null = "null"), "tests/r/absorbed.json")
