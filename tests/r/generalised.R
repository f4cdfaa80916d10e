# Writes generalised.json, and the tables that it was worked out from. Run it from the project's root:
#   Rscript tests/r/generalised.R
# It needs MASS, car, sandwich, ordinal, nnet, survey and jsonlite.
suppressMessages({ library(MASS); library(car); library(sandwich); library(ordinal); library(nnet); library(survey) })
data(api)

tables <- list(
  quine = quine, insurance = Insurance, esoph = esoph, housing = housing, titanic = as.data.frame(Titanic),
  schools = apiclus1[c("dnum", "stype", "api00", "ell", "meals", "enroll", "sch.wide")]
)
tables$schools$pw <- apiclus1$pw * c(E = 1, H = 2.5, M = 1.5)[as.character(apiclus1$stype)]
names(tables$schools)[7] <- "met"
for (name in names(tables)) write.csv(tables[[name]], sprintf("tests/data/%s.csv", name), row.names = FALSE, quote = FALSE)

read <- function(name) {
  folder <- if (name %in% c("birthwt", "penguins")) "examples" else "tests/data"
  read.csv(sprintf("%s/%s.csv", folder, name), stringsAsFactors = TRUE)
}
plain <- function(x) unname(as.vector(x))
errors <- function(covariance) plain(sqrt(diag(covariance)))
tight <- glm.control(1e-15, 200)
invisible(Sys.setlocale("LC_COLLATE", "C"))

described <- function(model, data, cluster) {
  predicted <- predict(model, data[1:5, ], type = "response", se.fit = TRUE)
  test <- if (family(model)$family %in% c("Gamma", "gaussian")) "F" else "LR"
  list(params = plain(coef(model)), bse = errors(vcov(model)), deviance = deviance(model),
       null_deviance = model$null.deviance, llf = as.numeric(logLik(model)), theta = model$theta,
       HC0 = errors(vcovHC(model, "HC0")), HC3 = errors(vcovHC(model, "HC3")),
       clustered = errors(vcovCL(model, cluster = data[[cluster]], type = "HC1")),
       leverage = plain(hatvalues(model)), studentized = plain(rstudent(model)), cooks = plain(cooks.distance(model)),
       predicted = plain(predicted$fit), predicted_se = plain(predicted$se.fit),
       anova = plain(na.omit(Anova(model, test.statistic = test)[[if (test == "F") "F value" else "LR Chisq"]])))
}

generalised <- function(name, formula, family, link, cluster, options = NULL, in_r = formula) {
  data <- read(name)
  model <- if (family == "negbin") glm.nb(as.formula(in_r), data, control = glm.control(1e-13, 200)) else {
    kind <- get(if (family == "gamma") "Gamma" else family)(link)
    first <- suppressWarnings(glm(as.formula(in_r), kind, data, control = tight))
    suppressWarnings(glm(as.formula(in_r), kind, data, start = coef(first), control = tight))
  }
  c(list(data = name, formula = formula, cluster = cluster, options = c(list(family = family, link = link), options)),
    described(model, data, cluster))
}

ordered_by <- function(name, formula, order, cluster, copies = NULL) {
  data <- read(name)
  if (!is.null(copies)) data <- data[rep(seq_len(nrow(data)), data[[copies]]), ]
  outcome <- all.vars(as.formula(formula))[1]
  data[[outcome]] <- factor(data[[outcome]], order, ordered = TRUE)
  model <- clm(as.formula(formula), data = data, control = list(gradTol = 1e-10))
  cuts <- seq_along(model$alpha)
  other <- polr(as.formula(formula), data, start = c(model$beta, model$alpha), Hess = TRUE, control = list(maxit = 0))
  meat <- crossprod(rowsum(estfun(model), data[[cluster]]))
  predicted <- predict(model, read(name)[1:5, names(data) != outcome], se.fit = TRUE)
  list(data = name, formula = formula, cluster = cluster, options = list(order = order, freq_weights = copies),
       params = plain(model$beta), bse = errors(vcov(model))[-cuts], thresholds = plain(other$zeta),
       threshold_se = errors(vcov(model))[cuts], llf = model$logLik, aic = AIC(model),
       HC0 = errors(vcov(model) %*% crossprod(estfun(model)) %*% vcov(model))[-cuts],
       unscaled = errors(vcov(model) %*% meat %*% vcov(model))[-cuts],
       predicted = unname(predicted$fit), predicted_se = unname(predicted$se.fit),
       anova = plain(drop1(model, test = "Chisq")$LRT[-1]))
}

unordered <- function(name, formula, reference, copies = NULL) {
  data <- read(name)
  if (!is.null(copies)) data <- data[rep(seq_len(nrow(data)), data[[copies]]), ]
  outcome <- all.vars(as.formula(formula))[1]
  data[[outcome]] <- relevel(factor(data[[outcome]]), reference)
  fit <- function(formula) multinom(formula, data, reltol = 1e-16, abstol = 0, maxit = 5000, trace = FALSE, Hess = TRUE)
  model <- fit(as.formula(formula))
  # nnet stops at about five digits, so it is handed the result of one Newton step from there.
  x <- model.matrix(as.formula(formula), data)
  step <- vcov(model) %*% plain(crossprod(x, residuals(model)[, -1]))
  better <- rbind(0, cbind(0, t(coef(model)) + matrix(step, ncol(x))))
  model <- multinom(as.formula(formula), data, Wts = plain(better), maxit = 0, trace = FALSE, Hess = TRUE)
  without <- sapply(labels(terms(model)), function(term) deviance(fit(update(as.formula(formula), paste("~ . -", term)))))
  list(data = name, formula = formula, options = list(reference = reference, freq_weights = copies),
       params = plain(t(coef(model))), bse = errors(vcov(model)), llf = as.numeric(logLik(model)), aic = AIC(model),
       predicted = unname(predict(model, read(name)[1:5, ], type = "probs")), anova = plain(without - deviance(model)))
}

surveyed <- function(formula, family, cluster = NULL) {
  data <- read("schools")
  design <- svydesign(if (is.null(cluster)) ~1 else reformulate(cluster), weights = ~pw, data = data)
  kind <- switch(family, gaussian = gaussian(), binomial = quasibinomial(), poisson = quasipoisson(), gamma = Gamma("log"))
  first <- svyglm(as.formula(formula), design, family = kind, control = tight)
  model <- do.call(svyglm, list(as.formula(formula), design, family = kind, control = tight, start = coef(first)))
  list(formula = formula, options = list(family = family, cluster = cluster), params = plain(coef(model)),
       bse = errors(vcov(model)), p = plain(summary(model)$coefficients[, 4]))
}

births <- "low ~ race + lwt + smoke"
answers <- list(
  generalised = list(
    generalised("quine", "Days ~ Eth + Sex + Age + Lrn", "poisson", "log", "Days"),
    generalised("quine", "Days ~ Eth + Sex", "poisson", "identity", "Age"),
    generalised("quine", "Days ~ Eth + Sex + Age + Lrn", "negbin", "log", "Days"),
    generalised("insurance", "Claims ~ Group + Age", "poisson", "log", "District", list(exposure = "Holders"),
                "Claims ~ Group + Age + offset(log(Holders))"),
    generalised("insurance", "Claims ~ District + offset(log(Holders))", "negbin", "log", "Group"),
    generalised("esoph", "cbind(ncases, ncontrols) ~ alcgp + tobgp", "binomial", "logit", "agegp"),
    generalised("insurance", "Claims ~ Group + Age", "binomial", "cloglog", "District", list(trials = "Holders"),
                "cbind(Claims, Holders - Claims) ~ Group + Age"),
    generalised("insurance", "cbind(Claims, Holders - Claims) ~ Group + Age", "binomial", "log", "District"),
    generalised("birthwt", births, "binomial", "probit", "age"),
    generalised("birthwt", births, "binomial", "cloglog", "age"),
    generalised("birthwt", "low ~ lwt + smoke + offset(age / 20)", "binomial", "logit", "age"),
    generalised("birthwt", "bwt ~ race + lwt + smoke", "gamma", "log", "age"),
    generalised("birthwt", "bwt ~ race + lwt + smoke", "gamma", "inverse", "age"),
    generalised("birthwt", "bwt ~ race + lwt + smoke", "gamma", "identity", "age"),
    generalised("birthwt", "bwt ~ race + lwt + smoke", "gaussian", "log", "age"),
    generalised("birthwt", "bwt ~ race + lwt + smoke", "gaussian", "inverse", "age")
  ),
  ordinal = list(
    ordered_by("housing", "Sat ~ Infl + Type + Cont", c("Low", "Medium", "High"), "Freq", "Freq"),
    ordered_by("quine", "Age ~ Lrn + Days", c("F0", "F1", "F2", "F3"), "Days"),
    ordered_by("birthwt", "ftv ~ race + age + lwt", c(0:4, 6), "age")
  ),
  multinomial = list(
    unordered("housing", "Sat ~ Infl + Type + Cont", "Low", "Freq"),
    unordered("birthwt", "race ~ smoke + I(lwt / 100) + I(age / 20)", "white")
  ),
  survey = list(
    surveyed("api00 ~ stype + ell + meals", "gaussian"), surveyed("api00 ~ stype + ell + meals", "gaussian", "dnum"),
    surveyed("met ~ ell + meals", "binomial"), surveyed("met ~ ell + meals", "binomial", "dnum"),
    surveyed("enroll ~ stype + ell", "poisson", "dnum"), surveyed("api00 ~ ell + meals", "gamma")
  )
)
jsonlite::write_json(answers, "tests/r/generalised.json", digits = 12, auto_unbox = TRUE, null = "null")
